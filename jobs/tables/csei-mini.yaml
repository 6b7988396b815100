summary: Tables 1 and 4 of the erasing-inpainting paper, for --data miniImageNet
recipe: paper/csei-can
table: true
variants:
  protonet: {recipe: paper/can, model.method: protonet, model.features: pooled}
  csei-protonet:
    model.method: protonet
    model.features: pooled
    unmodulated.head: {method: protonet, features: pooled}
  dense: {recipe: paper/can, model.method: dense}
  csei-dense: {model.method: dense, unmodulated.head: {method: dense}}
  can: {recipe: paper/can}
  csei-can: {}
  emd-fcn: {recipe: paper/csei-emd, model.method: emd-fcn, model.modulation: none, episodic.erased: none}
  csei-emd-fcn: {recipe: paper/csei-emd, model.method: emd-fcn}
  emd-sampling: {recipe: paper/csei-emd, model.modulation: none, episodic.erased: none}
  csei-emd-sampling: {recipe: paper/csei-emd}
space:
  shot: [1, 5]
published:
  protonet: [61.44, 76.42]
  csei-protonet: [63.24, 78.66]
  dense: [63.69, 78.14]
  csei-dense: [65.97, 80.63]
  can: [64.42, 79.03]
  csei-can: [67.59, 81.93]
  emd-fcn: [65.64, 81.64]
  csei-emd-fcn: [66.60, 82.50]
  emd-sampling: [67.82, 84.12]
  csei-emd-sampling: [68.94, 85.07]
