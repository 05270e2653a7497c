"""What runs at the server: the ServerApp, its workflow and its checkpoints. Internal."""
