summary: A matching network, on forget-update's pretrained and frozen Conv-4
extends: forget-update-frozen
model:
  method: matchingnet
  channel_vector: null
  features: pooled
  scale: 15
stages:
  episodic:
    steps: 600
    batch: 4
    queries: 4
    lr: 0.001
