summary: Dense classification on Conv-4, with erasing-inpainting and task modulation
extends: csei-protonet
model:
  method: dense
  features: null
stages:
  episodic:
    # All but held, as modulation that is fitted to the dense loss costs a point.
    head_lr: 0.00003
