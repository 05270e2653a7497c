# @package _global_
# Plain averaging, with Group DRO's weights.
recipe: group_dro
methods: [group_dro, mahalanobis, calibration]
