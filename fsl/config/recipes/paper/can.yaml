summary: The published protocol of CAN on ResNet-12, for a GPU
model:
  method: can
  backbone: resnet12
stages:
  # 90 epochs of 1,200 episodes.
  episodic:
    kind: episodic
    steps: 27000
    batch: 4
    queries: 6
    augment: {shift: 0.095, box: 0.5}
    lr: 0.1
    warmup: 0
    schedule: step
    milestones: [0.6667, 0.7778, 0.8889]
    decay: [0.06, 0.2, 0.2]
    validations: 30
