summary: The forget-update network's filter size, its head's rate and the schedule
recipe: forget-update
space:
  model.filter_size: [4, 8, 16, 32]
  pretrain.head_lr: {low: 0.0005, high: 0.006, log: true}
  pretrain.schedule: [cosine, step]
trials: 16
# The head learns little in its first steps, so one short rung and not two.
rungs: 2
reduction: 4
gpus_per_trial: 0.25
