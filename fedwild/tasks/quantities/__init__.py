"""One number for each image, such as an age or a grade."""
