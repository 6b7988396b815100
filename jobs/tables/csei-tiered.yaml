summary: Table 1 of the erasing-inpainting paper, for --data tieredImageNet, with miniImageNet's schedules
recipe: paper/csei-can
table: true
variants:
  can: {recipe: paper/can}
  csei-can: {}
  emd-fcn: {recipe: paper/csei-emd, model.method: emd-fcn, model.modulation: none, episodic.erased: none}
  emd-sampling: {recipe: paper/csei-emd, model.modulation: none, episodic.erased: none}
  csei-emd-sampling: {recipe: paper/csei-emd}
space:
  shot: [1, 5]
published:
  can: [70.65, 84.08]
  csei-can: [72.57, 85.72]
  emd-fcn: [71.00, 85.01]
  emd-sampling: [73.08, 86.93]
  csei-emd-sampling: [73.76, 87.83]
