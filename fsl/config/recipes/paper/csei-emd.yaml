summary: Our reconstruction of erasing-inpainting and modulation with DeepEMD on the wide ResNet-12, for a GPU
model:
  method: emd-sampling
  backbone: resnet12-wide
  modulation: both
  modulation_form: concatenated
  fit_reuse: 1
pool_gb: 4
stages:
  # DeepEMD's 120 epochs. Its classifier also gives the activation maps.
  pretrain:
    kind: classify
    steps: 36000
    batch: 128
    augment: {min_side: 0.3, shift: 0}
    lr: 0.1
    warmup: 0
    schedule: step
    milestones: [0.25, 0.5, 0.75]
    decay: 0.2
    validations: 12
  inpainter:
    kind: inpainter
    width: 64
    steps: 40000
    batch: 32
    lr: 0.0004
  erase:
    kind: erase
    k: 8
    inpainter: edge-connect
  # DeepEMD trains at one shot, whatever it is scored at.
  episodic:
    kind: episodic
    steps: 5000
    batch: 1
    shot: 1
    queries: 6
    lr: 0.0005
    warmup: 0
    schedule: step
    milestones: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    decay: 0.5
    validations: 10
