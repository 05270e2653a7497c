# PointNet. The model for point clouds.
name: pointnet
