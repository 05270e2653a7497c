# Gives the site the machine's GPUs.
name: fedwild-site-rust-3
services:
  site:
    deploy:
      resources:
        reservations:
          devices:
          - driver: nvidia
            count: all
            capabilities:
            - gpu
