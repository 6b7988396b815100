summary: DeepEMD over Conv-4's feature map, with erasing-inpainting and task modulation
extends: csei-can
model:
  method: emd-fcn
