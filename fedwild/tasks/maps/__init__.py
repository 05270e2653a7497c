"""A target at every pixel: masks, depth, normals and the like."""
