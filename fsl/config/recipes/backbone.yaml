summary: Only the pretraining of Conv-4 that most other recipes extend, and so share
model: &model {method: protonet, features: pooled, scale: 15, global_weight: 1}
stages:
  # Wide episodes and the global loss together teach more than either. The global loss also
  # leaves the classifier that erasing needs.
  pretrain:
    kind: episodic
    head: *model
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
    validation_shot: 1
