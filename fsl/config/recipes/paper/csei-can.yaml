summary: The published protocol of erasing-inpainting and modulation with CAN on ResNet-12, for a GPU
model:
  method: can
  backbone: resnet12
  modulation: both
  modulation_form: concatenated
pool_gb: 4
stages:
  # Only for its activation maps. The paper gives no settings for it.
  classifier:
    kind: classify
    steps: 18000
    batch: 128
    augment: &augment {shift: 0.095, box: 0.5}
    lr: 0.1
  # The paper's has weights from Places2, which cannot be shipped.
  inpainter:
    kind: inpainter
    width: 64
    steps: 40000
    batch: 32
    lr: 0.0004
  erase:
    kind: erase
    k: 8
    inpainter: edge-connect
  # 70 epochs of 1,200 episodes.
  unmodulated:
    <<: &episodes
      kind: episodic
      batch: 4
      queries: 6
      augment: *augment
      lr: 0.1
      warmup: 0
      schedule: step
      validations: 30
    start: scratch
    head: {method: can}
    k: 4
    steps: 21000
    milestones: [0.8571]
    decay: 0.06
  # 95 epochs.
  episodic:
    <<: *episodes
    steps: 28500
    milestones: [0.6316, 0.7368, 0.8947]
    decay: [0.06, 0.2, 0.2]
