summary: What erased copies and modulation add to CAN, on a narrow ResNet-12 from scratch, for --data CUB
recipe: paper/csei-can
table: true
seeds: [0, 1, 2]
# The paper's episodes, losses and augmentation, in one stage that a CPU core trains in minutes.
fixed:
  image_size: 40
  model.width: 16
  inpainter: null
  unmodulated: null
  classifier: {kind: classify, steps: 800, batch: 64, augment: {shift: 0.095}, optimizer: muon, lr: 0.1, validations: 1}
  erase.k: 4
  episodic.start: scratch
  episodic.steps: 1500
  episodic.batch: 2
  episodic.optimizer: muon
  episodic.schedule: cosine
  episodic.warmup: 0.02
  episodic.validations: 1
variants:
  none: {model.modulation: none, erase.inpainter: telea, episodic.erased: none}
  more-queries: {model.modulation: none, erase.inpainter: telea, episodic.erased: more-queries}
  augmented: {model.modulation: none, erase.inpainter: telea, episodic.erased: augmented}
  erased: {model.modulation: none, erase.inpainter: zero}
  inpainted: {model.modulation: none, erase.inpainter: telea}
  modulated: {erase.inpainter: telea, episodic.erased: none}
  inpainted-modulated: {erase.inpainter: telea}
space:
  shot: [1]
