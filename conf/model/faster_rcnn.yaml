# Faster R-CNN, a two-stage detector; slower.
name: faster_rcnn
backbone: resnet10
width: 0.25
