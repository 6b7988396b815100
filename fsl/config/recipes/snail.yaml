summary: SNAIL and its Conv-4, trained together from scratch
extends: forget-update
model:
  method: snail
  channel_vector: null
stages:
  pretrain:
    steps: 4000
    # At ten times this, the attention's logits grow into the hundreds, and it learns far less.
    head_lr: 0.0002
  episodic:
    steps: 200
    head_lr: 0.00003
