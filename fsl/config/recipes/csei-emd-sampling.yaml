summary: DeepEMD over sampled patches on Conv-4, with erasing-inpainting and task modulation
extends: csei-emd-fcn
model:
  method: emd-sampling
  # Nine patches at the full size would cost nine times as much as one image.
  patch_size: 48
  # Half of the patches are mirrored already.
  mirror: false
stages:
  episodic:
    steps: 200
