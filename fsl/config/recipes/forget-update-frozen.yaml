summary: The forget-update head, on a pretrained and frozen Conv-4
extends: backbone
model:
  method: forget-update
  # The paper's 64 was no more accurate on validation, at several times the cost.
  channel_vector: 8
  mirror: true
  features: null
  scale: null
  global_weight: null
stages:
  # As protonet's last stage.
  metric:
    kind: episodic
    head: {method: protonet, features: pooled, scale: 15}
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
    validation_shot: 1
  # Many episodes of few queries: a query costs the same in any episode, and variety is free.
  episodic:
    kind: episodic
    freeze_backbone: true
    steps: 3000
    batch: 16
    queries: 1
    optimizer: adam
    lr: 0.002
    weight_decay: 0.3
    clip: 1.0
    validations: 2
