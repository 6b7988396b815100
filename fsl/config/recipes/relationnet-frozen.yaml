summary: A relation network, on forget-update's pretrained and frozen Conv-4
extends: forget-update-frozen
model:
  method: relationnet
  channel_vector: null
