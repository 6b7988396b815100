image_size: 16
validation: {episodes: 20}
test: {episodes: 50}
model: {method: protonet, width: 16}
stages:
  pretrain: {kind: classify, steps: 12, batch: 16, lr: 0.05, validations: 2}
  episodic:
    kind: episodic
    steps: 24
    batch: 2
    queries: 2
    optimizer: adam
    lr: 0.003
    validations: 3
