summary: Cross attention on protonet-resnet12's pretraining
extends: can
model:
  backbone: resnet12
stages:
  # As protonet-resnet12 has it, so that they share the stage.
  pretrain:
    steps: 15000
    augment: {min_side: 0.45, colour: 0.4}
