# For each site's policy.yaml (format 1).
secure_sum:
  peers: {
    "dusk": "bff4e1bf2c804dcd7ce09709014fc2902f04375e28c2a37f661a634c2c3dd738",
    "paper": "9827bd3417e5cbedb55eaf802299a7501aefe9238f3d751bc06a5bf7d79ccb3d",
    "rust": "7c63a76d29703a1b2ee0dc80b011f21f98202d33567f24820765e2463cb34261"
  }
