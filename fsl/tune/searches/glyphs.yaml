summary: Filter size, erased copies and schedule together, on rendered characters. Needs no download
recipe: glyphs
space:
  model.filter_size: [8, 16]
  erase.k: [0, 1, 2]
  episodic.schedule: [cosine, step]
finalists: 2
gpus_per_trial: 0.25
