summary: Cross attention on Conv-4, with erasing-inpainting and task modulation
model:
  method: can
  modulation: both
  scale: 15
  global_weight: 1
  way_weight: 1
  mirror: true
stages:
  # Wide episodes and the global loss together teach more than either. The global loss also
  # leaves the classifier that erasing needs.
  pretrain:
    kind: episodic
    head: {method: protonet, features: pooled, scale: 15, global_weight: 1}
    steps: 13000
    batch: 2
    way: 14
    shot: 5
    queries: 1
    rotate_roles: true
    image_size: 64
    augment: {min_side: 0.6, shift: 0.03, colour: 0.35}
    optimizer: muon
    lr: 0.14
    muon_decay: 0.05
    warmup: 0.02
    validations: 2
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
