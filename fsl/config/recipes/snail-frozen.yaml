summary: SNAIL, on forget-update's pretrained and frozen Conv-4
extends: forget-update-frozen
model:
  method: snail
  channel_vector: null
stages:
  episodic:
    steps: 2000
    queries: 4
