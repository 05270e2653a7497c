# @package _global_
# Shared layers, and BatchNorm layers that stay at each site.
recipe: fedbn
methods: [fedbn, bn_recalibration, mahalanobis, calibration]
