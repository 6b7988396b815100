summary: Prototypical networks on ResNet-12, for a GPU
model:
  method: protonet
  backbone: resnet12
  features: pooled
  scale: 10
validation:
  episodes: 1000
stages:
  pretrain:
    kind: classify
    steps: 12000
    batch: 256
    lr: 0.2
    weight_decay: 0.001
    augment: &strong {min_side: 0.45, shift: 0.03, colour: 0.4}
  episodic:
    kind: episodic
    steps: 1000
    batch: 4
    way: 10
    shot: 1
    queries: 5
    rotate_roles: true
    lr: 0.003
    augment: *strong
