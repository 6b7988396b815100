summary: Figure 6 of the erasing-inpainting paper, accuracy against K, for --data miniImageNet
recipe: paper/csei-can
table: true
fixed: {model.modulation: none}
space:
  erase.k: [2, 4, 6, 8, 10]
