"""When not to trust the model: detectors and prediction sets, all fitted from sums."""
