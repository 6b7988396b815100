summary: ProtoNet on a pretrained DINOv2-small, fine-tuned briefly. It downloads 90 MB
image_size: 224
model:
  method: protonet
  backbone: timm/vit_small_patch14_dinov2.lvd142m
  features: pooled
  scale: 24
validation:
  images: 1000
stages:
  episodic:
    kind: episodic
    steps: 200
    batch: 1
    way: 8
    shot: 1
    queries: 2
    rotate_roles: true
    augment: {min_side: 0.7, shift: 0.03}
    optimizer: adam
    lr: 0.001
    backbone_rate: 0.005
    weight_decay: 0.01
    clip: 1.0
    validations: 4
