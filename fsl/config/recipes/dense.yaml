summary: Dense classification on Conv-4. The control of csei-dense
extends: csei-dense
model:
  modulation: none
stages:
  erase: null
  frozen: null
  episodic:
    copies: null
