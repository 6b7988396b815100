summary: ProtoNet on Conv-4, with erasing-inpainting and task modulation
extends: csei-can
model:
  method: protonet
  features: pooled
  attention_weight: null
  dense_loss: null
