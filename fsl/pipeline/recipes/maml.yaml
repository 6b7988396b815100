summary: Second-order MAML, from forget-update's pretrained Conv-4
extends: forget-update
model:
  method: maml
  channel_vector: null
  mirror: false
validation:
  episodes: 100
stages:
  episodic:
    freeze_backbone: false
    steps: 400
    batch: 4
    queries: 4
