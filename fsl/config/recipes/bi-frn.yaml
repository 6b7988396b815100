summary: A bi-directional feature reconstruction network and its Conv-4, trained together from scratch
extends: frn
model:
  method: bi-frn
stages:
  pretrain:
    image_size: 64
    head_lr: 0.002
  episodic:
    head_lr: 0.0003
