summary: DeepEMD over the feature map, on protonet-resnet12's pretraining
extends: dense-resnet12
model:
  method: emd-fcn
  scale: null
