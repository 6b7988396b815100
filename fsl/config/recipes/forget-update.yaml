summary: A forget-update network and its Conv-4, trained together from scratch
model:
  method: forget-update
  # The paper's 64 was no more accurate on validation, at several times the cost.
  channel_vector: 8
  global_weight: 0.5
  mirror: true
stages:
  # A step embeds 96 images once, and draws 48 episodes of 1 to 5 shots from them.
  pretrain: &training
    kind: episodic
    steps: 12000
    batch: 1
    way: 16
    shot: 5
    queries: 1
    sub_episodes: 48
    mixed_shots: true
    image_size: 64
    augment: {min_side: 0.6, shift: 0.03, colour: 0.35}
    optimizer: muon
    lr: 0.14
    muon_decay: 0.05
    head_lr: 0.002
    head_decay: 0.3
    clip: 1.0
    warmup: 0.02
    validations: 2
    validation_shot: 1
  # Images as they are scored: at full size, uncropped and in their own colours.
  episodic:
    <<: *training
    steps: 400
    image_size: null
    augment: {shift: 0.03}
    lr: 0.02
    muon_rate: 0.03
    head_lr: 0.0003
    validations: 1
    validation_shot: null
