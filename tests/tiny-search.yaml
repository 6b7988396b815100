recipe: tiny.yaml
fixed: {image_size: 32, episodic.steps: 9, episodic.validations: 1}
space:
  episodic.lr: {low: 1e-5, high: 1e-2, log: true}
  erase.k: [1, 2]
  episodic.schedule: [cosine, step]
trials: 6
rungs: 2
finalists: 2
