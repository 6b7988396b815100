summary: Meta-Baseline on Conv-4, in a short training. A classifier first, and then episodes
model:
  method: meta-baseline
  mirror: true
stages:
  pretrain:
    kind: classify
    steps: 2500
    batch: 128
    image_size: 64
    augment: {min_side: 0.6, shift: 0.03, colour: 0.35}
    optimizer: muon
    lr: 0.14
    muon_decay: 0.05
    warmup: 0.02
    validations: 1
  episodic:
    kind: episodic
    steps: 300
    batch: 1
    way: 20
    shot: 5
    queries: 1
    rotate_roles: true
    augment: {shift: 0.03}
    optimizer: muon
    lr: 0.02
    muon_rate: 0.1
    validations: 1
