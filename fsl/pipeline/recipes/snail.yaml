summary: SNAIL, on forget-update's pretrained and frozen Conv-4
extends: forget-update
model:
  method: snail
stages:
  episodic:
    batch: 16
    queries: 4
