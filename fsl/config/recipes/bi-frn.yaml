summary: A bi-directional feature reconstruction network and its Conv-4, trained together from scratch
extends: frn
model:
  method: bi-frn
