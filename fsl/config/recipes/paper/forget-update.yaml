summary: The published protocol of forget-update, from scratch and without augmentation
model:
  method: forget-update
  backbone: conv4-pooled-twice
  squeeze_rate: 1
stages:
  episodic:
    kind: episodic
    steps: 120000
    batch: 1
    queries: 16
    augment: {flip: false, shift: 0}
    optimizer: adam
    lr: 0.001
    weight_decay: 0
    warmup: 0
    schedule: plateau
    validations: 600
