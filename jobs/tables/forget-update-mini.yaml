summary: Tables 1, 4 and 5 of the forget-update paper, for --data miniImageNet
recipe: paper/forget-update
table: true
variants:
  forget-update: {}
  update-only: {model.method: update-only}
  tcn: {model.method: tcn}
  gru: {model.method: gru}
  lstm: {model.method: lstm}
  matchingnet: {model: {method: matchingnet}}
  relationnet: {model: {method: relationnet, backbone: conv4-pooled-twice}}
  # The published figures are of 30-way training at one shot, and 20-way at five.
  protonet-30-way: {model: &protonet {method: protonet, distance: euclidean}, episodic.way: 30}
  protonet-20-way: {model: *protonet, episodic.way: 20}
  maml: {model: {method: maml}, episodic.batch: 4, episodic.steps: 30000}
  snail: {model: {method: snail}}
space:
  shot: [1, 5]
published:
  forget-update: [50.54, 65.66]
  update-only: [45.71, 64.55]
  tcn: [40.32, 63.39]
  gru: [48.86, 63.35]
  lstm: [49.40, 61.92]
  matchingnet: [46.6, 60.0]
  relationnet: [50.44, 65.32]
  protonet-30-way: [49.42, null]
  protonet-20-way: [null, 68.20]
  maml: [48.70, 63.11]
  snail: [45.10, 55.20]
