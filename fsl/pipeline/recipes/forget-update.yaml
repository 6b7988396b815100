summary: The paper's forget-update head, on a pretrained and frozen Conv-4
model:
  method: forget-update
stages:
  # The same as protonet's, so either recipe reuses the other's.
  pretrain:
    kind: classify
    steps: 4000
    batch: 128
    image_size: 52
    lr: 0.1
    validations: 2
  # The head can only compare what the backbone tells apart, and wide episodes teach that cheaply.
  metric:
    kind: episodic
    head: {method: protonet}
    steps: 3000
    batch: 2
    way: 16
    shot: 4
    queries: 1
    rotate_roles: true
    image_size: 64
    lr: 0.1
    validations: 2
  # Many episodes of few queries: a query costs the same in any episode, and variety is free.
  episodic:
    kind: episodic
    freeze_backbone: true
    steps: 3000
    batch: 6
    queries: 1
    optimizer: adam
    lr: 0.001
    weight_decay: 0.01
    clip: 1.0
    validations: 2
