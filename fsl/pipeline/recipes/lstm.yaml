summary: An LSTM over forget-update's channel vector sequences
extends: forget-update
model:
  method: lstm
