summary: DeepEMD over Conv-4's feature map. The control of csei-emd-fcn
extends: csei-emd-fcn
model:
  modulation: none
stages:
  erase: null
  frozen: null
  episodic:
    copies: null
