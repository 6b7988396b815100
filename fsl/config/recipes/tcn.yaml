summary: The ablation of forget-update with residual causal blocks
extends: forget-update
model:
  method: tcn
