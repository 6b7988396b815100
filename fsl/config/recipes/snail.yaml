summary: SNAIL and its Conv-4, trained together from scratch
extends: forget-update
model:
  method: snail
  channel_vector: null
stages:
  pretrain:
    steps: 4000
  episodic:
    steps: 200
