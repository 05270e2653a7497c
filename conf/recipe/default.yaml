# @package _global_
# Planned from the sites' images and devices; `fedwild plan` shows how. The demo runs as `scratch`.
defaults:
  - scratch
  - _self_
recipe: default
