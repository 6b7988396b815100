summary: Second-order MAML, from forget-update's pretrained Conv-4
extends: forget-update-frozen
model:
  method: maml
  classifier_rate: 0
  channel_vector: null
  mirror: false
stages:
  episodic:
    freeze_backbone: false
    steps: 200
    batch: 4
    queries: 4
    augment: {shift: 0.03}
    # The outer gradient is noisy, and Adam's steps undo the pretraining.
    optimizer: sgd
    lr: 0.003
    weight_decay: 0
    validations: 1
