summary: ProtoNet on Conv-4, for Omniglot and other small drawings
image_size: 32
model:
  method: protonet
  scale: 20
stages:
  episodic:
    kind: episodic
    steps: 3000
    batch: 2
    way: 40
    shot: 1
    queries: 2
    rotate_roles: true
    # A mirrored character is another character.
    augment: {flip: false, shift: 0.06, min_side: 0.85, rotate: 10}
    optimizer: muon
    lr: 0.1
    muon_decay: 0.05
    warmup: 0.02
    validations: 2
