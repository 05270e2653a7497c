# @package _global_
# A shared encoder, and a head that stays at each site.
recipe: fedrep
methods: [fedrep, mahalanobis, calibration]
