summary: An LSTM over forget-update's channel vector sequences
extends: forget-update
model:
  method: lstm
  # As costly as forget-update's blocks.
  hidden: 128
