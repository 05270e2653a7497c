"""Any number of findings on one image, as on a chest X-ray."""
