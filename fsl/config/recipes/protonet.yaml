summary: Prototypical networks on Conv-4
extends: backbone
model:
  global_weight: 0
  mirror: true
stages:
  # Images as they are scored: at full size, uncropped and in their own colours. These few steps
  # gain over a point, and more gain nothing.
  episodic:
    kind: episodic
    steps: 200
    batch: 2
    way: 14
    shot: 5
    queries: 1
    rotate_roles: true
    augment: {shift: 0.03}
    optimizer: muon
    lr: 0.02
    muon_rate: 0.03
    validations: 1
