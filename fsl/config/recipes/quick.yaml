summary: A first look in about a minute, with prototypes on Conv-4 and small images
extends: backbone
image_size: 32
# So short a run meets few of a large split's images, so it streams them and does not load all.
pool_gb: 0.05
validation: {episodes: 200, images: 1000}
stages:
  pretrain:
    steps: 400
    batch: 1
    image_size: null
    augment: {min_side: 1, colour: 0}
    validations: 1
