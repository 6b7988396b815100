summary: Cross attention on Conv-4. The control of csei-can, with the same episodes and steps
extends: csei-can
model:
  modulation: none
stages:
  erase: null
  episodic:
    copies: null
