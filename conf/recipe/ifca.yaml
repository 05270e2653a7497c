# @package _global_
# A model for each cluster of sites.
recipe: ifca
methods: [ifca, mahalanobis, calibration]
