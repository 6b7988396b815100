# What `fsl tune forget-update` meant in format 1. It is read only to resume a search that was begun then.
summary: The forget-update head's filter size, rate and schedule, on one pretrained backbone
recipe: forget-update
space:
  model.filter_size: [4, 8, 16, 32]
  episodic.lr: {low: 0.0002, high: 0.004, log: true}
  episodic.schedule: [cosine, step]
trials: 16
# The head learns little in its first steps, so one short rung and not two.
rungs: 2
reduction: 4
gpus_per_trial: 0.25
