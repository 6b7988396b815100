summary: A feature map reconstruction network and its Conv-4, trained together from scratch
model:
  method: frn
  global_weight: 0.5
  mirror: true
stages:
  # Each of a step's 120 images is a query once.
  pretrain: &training
    kind: episodic
    steps: 8000
    batch: 1
    way: 20
    shot: 5
    queries: 1
    rotate_roles: true
    augment: {min_side: 0.6, shift: 0.03, colour: 0.35}
    optimizer: muon
    lr: 0.14
    muon_decay: 0.05
    # The head is three logarithms, which have far to go.
    head_lr: 0.02
    warmup: 0.02
    validations: 2
    validation_shot: 1
  # Images as they are scored: uncropped and in their own colours.
  episodic:
    <<: *training
    steps: 200
    augment: {shift: 0.03}
    lr: 0.02
    muon_rate: 0.03
    head_lr: 0.003
    validations: 1
    validation_shot: null
