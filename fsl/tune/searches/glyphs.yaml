summary: Filter size, erased copies and schedule together, on rendered characters. Needs no download
recipe: glyphs
space:
  model.filter_size: [8, 16]
  erase.k: [0, 2]
  episodic.schedule: [cosine, step]
reduction: 4
finalists: 2
gpus_per_trial: 0.25
