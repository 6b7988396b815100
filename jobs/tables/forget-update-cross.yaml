summary: Tables 3, 4 and 5 of the forget-update paper, for --data miniImageNet --eval-data CUB
# The paper trains on all 100 classes: pack them with a train.txt that lists every one.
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
  forget-update: [46.48, 55.27, 57.69]
  update-only: [42.48, 54.42, 58.20]
  tcn: [38.38, 43.59, 38.64]
  gru: [42.97, 53.38, 61.12]
  lstm: [44.80, 54.74, 59.78]
  matchingnet: [40.24, 50.61, 55.93]
  relationnet: [41.41, 52.85, 58.93]
  protonet: [37.24, 50.19, 56.49]
