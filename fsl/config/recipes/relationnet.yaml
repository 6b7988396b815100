summary: A relation network and its Conv-4, trained together from scratch
extends: forget-update
model:
  method: relationnet
  channel_vector: null
  loss: cross-entropy
stages:
  pretrain:
    sub_episodes: 16
    steps: 4000
  episodic:
    sub_episodes: 16
    steps: 200
