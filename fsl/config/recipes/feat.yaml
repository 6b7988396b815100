summary: FEAT and its Conv-4, in a short training from scratch
extends: bi-frn
model:
  method: feat
stages:
  pretrain:
    steps: 3000
    image_size: 64
  episodic:
    steps: 100
