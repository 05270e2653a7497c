# Fixed edge histograms and one learned layer: few parameters, for DP-SGD at small sites.
name: hog
