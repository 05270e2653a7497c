# A ResNet that rises to a heatmap for each joint. The default for pose.
name: heatmap_resnet
backbone: resnet10
width: 0.25
