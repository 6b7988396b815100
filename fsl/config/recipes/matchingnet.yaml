summary: A matching network and its Conv-4, trained together from scratch
extends: forget-update
model:
  method: matchingnet
  channel_vector: null
  features: pooled
  scale: 15
stages:
  pretrain:
    <<: &one_shot {shot: null, queries: 5, mixed_shots: null}
    steps: 4000
  episodic:
    <<: *one_shot
    steps: 200
