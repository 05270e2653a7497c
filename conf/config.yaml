# Presets say only what differs from the defaults in fedwild/config and fedwild/methods.
defaults:
  - task: classification
  - recipe: default
  - model: null # chosen by the image size
