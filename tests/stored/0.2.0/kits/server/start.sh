#!/bin/sh
set -eu
cd "$(dirname "$0")"
PATH="$PWD/venv/bin:$PATH"
export FLWR_HOME="${FLWR_HOME:-$PWD/state}"
exec fedwild serve flower-superlink \
  --fleet-api-address 0.0.0.0:9092 \
  --port 8000 \
  --ssl-ca-certfile ca.crt \
  --ssl-certfile server.crt \
  --ssl-keyfile server.key \
  --database state/superlink.db \
  --enable-supernode-auth \
  --disable-runtime-dependency-installation
