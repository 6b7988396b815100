summary: A GRU over forget-update's channel vector sequences
extends: forget-update
model:
  method: gru
  # As costly as forget-update's blocks.
  hidden: 128
