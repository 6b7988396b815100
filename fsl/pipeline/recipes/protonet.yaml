summary: Prototypical networks on Conv-4, pretrained by classification
model:
  method: protonet
stages:
  pretrain:
    kind: classify
    steps: 2500
    batch: 128
    image_size: 52
    lr: 0.1
    validations: 1
  episodic:
    kind: episodic
    steps: 3500
    batch: 2
    way: 16
    shot: 4
    queries: 1
    rotate_roles: true
    lr: 0.1
