summary: Dense classification on Conv-4, with erasing-inpainting and task modulation
extends: backbone
model:
  method: dense
  modulation: both
  features: null
  way_weight: 1
  mirror: true
stages:
  erase:
    kind: erase
  episodic:
    kind: episodic
    steps: 400
    batch: 2
    way: 14
    shot: 1
    queries: 5
    rotate_roles: true
    copies: 1
    augment: {min_side: 0.75, shift: 0.03, colour: 0.35}
    optimizer: muon
    lr: 0.03
    # The new heads need that rate, and the pretrained backbone does worse at the usual share of it.
    muon_rate: 0.03
    muon_decay: 0.05
    validations: 2
