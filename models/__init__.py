"""Plain PyTorch: backbones, heads, the score network and pruning. Internal."""
