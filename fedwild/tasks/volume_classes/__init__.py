"""One class for each CT, MRI or other volume."""
