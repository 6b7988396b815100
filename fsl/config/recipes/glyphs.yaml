summary: A small forget-update network on rendered characters. Needs no download
data: builtin:glyphs
image_size: 32
model:
  method: forget-update
  width: 32
  channel_vector: 8
  filter_size: 16
validation:
  episodes: 100
stages:
  pretrain:
    kind: classify
    steps: 1000
    batch: 128
    lr: 0.1
    validations: 4
    augment: {flip: false, shift: 0.06}
  episodic:
    kind: episodic
    freeze_backbone: true
    steps: 1000
    batch: 16
    queries: 1
    optimizer: adam
    lr: 0.002
    weight_decay: 0.01
    clip: 1.0
