# @package _global_
# FedAvg, whose model each site then fine-tunes and keeps.
recipe: finetune
methods: [finetune, mahalanobis, calibration]
