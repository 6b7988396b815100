summary: Baseline++ and its Conv-4, in a short training from scratch
extends: feat
model:
  method: baseline++
