summary: A matching network, on forget-update's pretrained and frozen Conv-4
extends: forget-update
model:
  method: matchingnet
  scale: 30
stages:
  episodic:
    steps: 300
    batch: 4
    queries: 4
    lr: 0.0001
