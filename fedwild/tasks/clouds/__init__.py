"""One class for each point cloud or mesh."""
