summary: Forget-update head on a frozen Conv-4
model:
  method: forget-update
stages:
  pretrain:
    kind: classify
    steps: 2500
    batch: 128
    image_size: 52
    lr: 0.1
    validations: 1
  metric:
    kind: episodic
    head: {method: protonet}
    steps: 3500
    batch: 2
    way: 16
    shot: 4
    queries: 1
    rotate_roles: true
    lr: 0.1
  episodic:
    kind: episodic
    freeze_backbone: true
    steps: 6500
    batch: 6
    queries: 1
    optimizer: adam
    lr: 0.001
    weight_decay: 0.01
    clip: 1.0
