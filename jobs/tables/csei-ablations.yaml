summary: Tables 2 and 3 of the erasing-inpainting paper, for --data miniImageNet
recipe: paper/csei-can
table: true
variants:
  can: {recipe: paper/can}
  more-queries: {model.modulation: none, unmodulated.erased: more-queries, episodic.erased: more-queries}
  same-set: {model.modulation: none, unmodulated.erased: same-set, episodic.erased: same-set}
  not-inpainted: {model.modulation: none, erase.inpainter: zero}
  cross-set: {model.modulation: none}
  spatial: {model.modulation: spatial}
  channel: {model.modulation: channel}
  both: {}
space:
  shot: [1, 5]
published:
  can: [64.42, 79.03]
  more-queries: [64.46, 78.88]
  same-set: [64.88, 79.13]
  not-inpainted: [66.18, 80.88]
  cross-set: [66.63, 81.32]
  spatial: [66.91, 81.46]
  channel: [66.89, 81.70]
  both: [67.59, 81.93]
