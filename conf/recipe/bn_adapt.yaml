# @package _global_
# FedAvg, whose model takes BatchNorm's statistics from the unlabelled test images.
recipe: bn_adapt
methods: [bn_adapt, mahalanobis, calibration]
