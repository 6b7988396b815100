summary: DeepEMD over sampled patches on Conv-4. The control of csei-emd-sampling
extends: csei-emd-sampling
model:
  modulation: none
stages:
  erase: null
  frozen: null
  episodic:
    copies: null
