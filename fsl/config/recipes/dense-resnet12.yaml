summary: Dense classification on protonet-resnet12's pretraining
extends: protonet-resnet12
model:
  method: dense
  features: null
