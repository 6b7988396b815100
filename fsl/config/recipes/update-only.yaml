summary: The ablation of forget-update without its forget gates
extends: forget-update
model:
  method: update-only
