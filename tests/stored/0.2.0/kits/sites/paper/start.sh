#!/bin/sh
set -eu
cd "$(dirname "$0")"
PATH="$PWD/venv/bin:$PATH"
exec fedwild serve flower-supernode \
  --superlink fl.example.org:9092 \
  --port 9095 \
  --root-certificates ca.crt \
  --auth-supernode-private-key node.key \
  --node-config 'policy="policy.yaml"'
