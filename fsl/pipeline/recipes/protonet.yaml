summary: Prototypical networks on Conv-4, pretrained by classification
model:
  method: protonet
stages:
  # Classification levels off early, so it is short and on small images.
  pretrain:
    kind: classify
    steps: 4000
    batch: 128
    image_size: 52
    lr: 0.1
    validations: 2
  # Each of 80 images is classified against 16 prototypes that leave it out.
  episodic:
    kind: episodic
    steps: 5000
    batch: 2
    way: 16
    shot: 4
    queries: 1
    rotate_roles: true
    lr: 0.1
