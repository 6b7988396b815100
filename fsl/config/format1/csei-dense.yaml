summary: Dense classification on Conv-4, with erasing-inpainting and task modulation
extends: csei-can
model:
  method: dense
