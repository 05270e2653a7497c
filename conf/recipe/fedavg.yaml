# @package _global_
# Plain averaging. Its two methods only measure the final model.
recipe: fedavg
methods: [mahalanobis, calibration]
