# Builds both images, and runs the Compose demo in them. `.ci/run` cannot, as it assumes no Docker.
name: images

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  compose-demo:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # The index of PyTorch's CPU builds, if the repository sets one. It keeps the images small.
      TORCH_INDEX: ${{ vars.TORCH_INDEX }}
      COMPOSE_FILE: docker/compose.yaml
    steps:
      - uses: actions/checkout@v4
      - name: Make room for the images
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build them
        run: docker compose build
      - name: Train three sites
        run: docker compose run --rm train rounds=2 --out runs/demo
      - name: Check a site, and the run's summary
        run: |
          docker compose exec -T site-mnist-0 fedwild doctor .
          docker compose exec -T superlink fedwild status runs/demo --json | jq --exit-status '.status == "completed"'
      - name: Show the logs
        if: failure()
        run: docker compose logs
