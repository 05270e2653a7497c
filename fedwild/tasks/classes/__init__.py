"""One class for each image, and features learnt without labels."""
