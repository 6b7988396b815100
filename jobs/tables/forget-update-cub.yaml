summary: Tables 2, 4 and 5 of the forget-update paper, for --data CUB
recipe: paper/forget-update
table: true
fixed: {episodic.steps: 60000, episodic.validations: 300}
variants:
  forget-update: {}
  update-only: {model.method: update-only}
  tcn: {model.method: tcn}
  gru: {model.method: gru}
  lstm: {model.method: lstm}
  matchingnet: {model: {method: matchingnet}}
  relationnet: {model: {method: relationnet, backbone: conv4-pooled-twice}}
  protonet: {model: {method: protonet, distance: euclidean}}
space:
  shot: [1, 3, 5]
published:
  forget-update: [60.89, 73.03, 76.79]
  update-only: [54.05, 70.19, 71.54]
  tcn: [57.76, 58.07, 60.47]
  gru: [59.07, 71.57, 74.29]
  lstm: [60.28, 71.69, 74.88]
  matchingnet: [59.75, 69.92, 73.59]
  relationnet: [61.18, 70.40, 73.45]
  protonet: [50.18, 62.70, 66.82]
