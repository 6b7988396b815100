summary: Prototypical networks on ResNet-12, whose pretraining the other -resnet12 recipes share
extends: protonet
model:
  backbone: resnet12
stages:
  pretrain:
    steps: 15000
    augment: {min_side: 0.45, colour: 0.4}
