# Gives the site the machine's GPUs.
name: fedwild-site-dusk-1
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
