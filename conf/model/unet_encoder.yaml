# The small U-Net's encoder alone, as a classifier.
name: unet_encoder
