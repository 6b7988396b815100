summary: Cross attention on Conv-4, with erasing-inpainting and task modulation
extends: backbone
model:
  method: can
  modulation: both
  # With the paper's values for these two, the head adds under half a point to cosines.
  attention_weight: 25
  dense_loss: false
  features: null
  way_weight: 1
  mirror: true
stages:
  erase:
    kind: erase
  # The new head first, where a step is cheap and its errors cannot harm the backbone.
  frozen:
    kind: episodic
    freeze_backbone: true
    steps: 1500
    batch: 8
    shot: 1
    queries: 5
    optimizer: adam
    lr: 0.01
    validations: 1
    validation_shot: 1
  episodic:
    kind: episodic
    steps: 400
    batch: 1
    way: 16
    shot: 1
    queries: 5
    sub_episodes: 64
    copies: 1
    augment: {shift: 0.03}
    optimizer: muon
    lr: 0.02
    muon_rate: 0.03
    head_lr: 0.001
    validations: 2
