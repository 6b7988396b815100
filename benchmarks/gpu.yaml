# The runs of `python -m benchmarks.gpu`, in order: a recipe and its overrides.

forget-update: {recipe: forget-update}
protonet: {recipe: protonet}

protonet-resnet12: {recipe: protonet-resnet12, gpu.compile: true}
dense-resnet12: {recipe: dense-resnet12, after: protonet-resnet12}
can-resnet12: {recipe: can-resnet12, after: protonet-resnet12}
emd-fcn-resnet12: {recipe: emd-fcn-resnet12, after: protonet-resnet12}
emd-sampling-resnet12: {recipe: emd-sampling-resnet12, after: protonet-resnet12}

# The published protocol of CAN, in full.
paper-can: {recipe: paper/can, gpu.compile: true, episodic.validations: 10}

# The activation maps, and four copies of each image.
classifier:
  recipe: paper/can
  model: {method: classifier, backbone: resnet12}
  stages:
    classifier: {kind: classify, steps: 3000, batch: 128, optimizer: muon, lr: 0.1, validations: 1, augment: {shift: 0.095, box: 0.5}}
telea: {recipe: paper/can, after: classifier, stages: {erase: {kind: erase, k: 4, start: classifier}}}
zero: {recipe: paper/can, after: classifier, stages: {erase: {kind: erase, k: 4, start: classifier, inpainter: zero}}}

# Shorter than the paper's training, and with Muon. benchmarks.arms compares them.
none-0: &none
  recipe: paper/can
  gpu.compile: true
  episodic.steps: 6000
  episodic.optimizer: muon
  episodic.muon_decay: 0.05
  episodic.schedule: cosine
  episodic.warmup: 0.02
  episodic.validations: 1
inpainted-0: &inpainted {<<: *none, after: telea, erase.k: 4, erase.start: classifier}
augmented-0: &augmented {<<: *none, episodic.erased: augmented, episodic.k: 4}
more-queries-0: &more-queries {<<: *none, episodic.queries: 10}
erased-0: &erased {<<: *inpainted, after: zero, erase.inpainter: zero}
modulated-0: &modulated {<<: *none, model.modulation: both, model.modulation_form: concatenated}
inpainted-modulated-0: &inpainted-modulated {<<: [*inpainted, *modulated]}

none-1: {<<: *none, seed: 1}
inpainted-1: {<<: *inpainted, seed: 1}
augmented-1: {<<: *augmented, seed: 1}
more-queries-1: {<<: *more-queries, seed: 1}
erased-1: {<<: *erased, seed: 1}
modulated-1: {<<: *modulated, seed: 1}
inpainted-modulated-1: {<<: *inpainted-modulated, seed: 1}
