# @package _global_
# Contrastive training, and contrastive adaptation to the unlabelled test images.
recipe: fedicon
methods: [fedicon, mahalanobis, calibration]
