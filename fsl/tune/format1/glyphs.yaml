# What `fsl tune glyphs` meant in format 1. It is read only to resume a search that was begun then.
summary: Filter size, erased copies and schedule together, on rendered characters. Needs no download
recipe: glyphs
fixed:
  pretrain.steps: 500
  pretrain.validations: 1
  # Erasing teaches the backbone.
  episodic.freeze_backbone: false
  episodic.augment: {flip: false, shift: 0.06}
  episodic.steps: 400
  episodic.batch: 4
  episodic.validations: 1
  test.episodes: 300
space:
  model.filter_size: [8, 16]
  erase.k: [1, 2]
  episodic.schedule: [cosine, step]
trials: 8
rungs: 2
reduction: 3
finalists: 2
gpus_per_trial: 0.25
