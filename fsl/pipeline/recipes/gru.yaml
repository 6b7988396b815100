summary: A GRU over forget-update's channel vector sequences
extends: forget-update
model:
  method: gru
