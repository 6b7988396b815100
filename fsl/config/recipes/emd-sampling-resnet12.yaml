summary: DeepEMD over sampled patches, on protonet-resnet12's pretraining
extends: emd-fcn-resnet12
model:
  method: emd-sampling
  # The size that the pretraining saw.
  patch_size: 64
  # Half of the patches are mirrored already.
  mirror: false
stages:
  episodic:
    steps: 60
