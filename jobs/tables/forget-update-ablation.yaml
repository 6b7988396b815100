summary: The paper's five sequence models under our recipe, with equal steps, for --data CUB
recipe: forget-update
table: true
seeds: [0, 1, 2]
fixed: {image_size: 48, pretrain.image_size: 48, pretrain.steps: 800, episodic.steps: 40}
variants:
  forget-update: {}
  update-only: {recipe: update-only}
  tcn: {recipe: tcn}
  gru: {recipe: gru}
  lstm: {recipe: lstm}
space:
  shot: [1]
published:
  forget-update: [60.89]
  update-only: [54.05]
  tcn: [57.76]
  gru: [59.07]
  lstm: [60.28]
