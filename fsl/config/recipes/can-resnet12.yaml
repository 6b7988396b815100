summary: Cross attention on protonet-resnet12's pretraining
extends: dense-resnet12
model:
  method: can
