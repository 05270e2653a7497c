"""Physical channel pruning: tensors get smaller, and a list of indices says what was kept."""
