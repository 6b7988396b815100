summary: The number of erased copies, the rate and the schedule, for CAN with erasing-inpainting
recipe: csei-can
fixed:
  # Ten ranks of miniImageNet's holes, held whole.
  pool_gb: 3
space:
  erase.k: [2, 4, 6, 8, 10]
  episodic.lr: {low: 0.005, high: 0.1, log: true}
  episodic.schedule: [cosine, step]
trials: 20
gpus_per_trial: 0.5
