summary: Dense classification on Conv-4, with erasing-inpainting and task modulation
extends: csei-protonet
model:
  method: dense
  features: null
stages:
  # Modulation that is fitted to the dense loss costs a point, as queries are scored pooled. So it
  # is fitted to those scores, and then all but held.
  frozen:
    head:
      method: protonet
      features: pooled
      scale: 15
      global_weight: 1
      modulation: as-model
      modulation_form: as-model
      mirror: as-model
  episodic:
    head_lr: 0.00003
