# The server alone.
name: fedwild-server
services:
  superlink:
    image: fedwild-server:0.2.0
    pull_policy: never
    user: ${FEDWILD_USER:-10001:10001}
    working_dir: /kit
    command:
    - fedwild
    - serve
    - flower-superlink
    - --fleet-api-address
    - 0.0.0.0:9092
    - --port
    - '8000'
    - --ssl-ca-certfile
    - ca.crt
    - --ssl-certfile
    - server.crt
    - --ssl-keyfile
    - server.key
    - --database
    - state/superlink.db
    - --enable-supernode-auth
    - --disable-runtime-dependency-installation
    healthcheck:
      test:
      - CMD
      - python
      - -c
      - import httpx; httpx.get('https://127.0.0.1:8000/health', trust_env=False, verify='ca.crt').raise_for_status()
      start_period: 60s
    restart: unless-stopped
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    environment:
      FLWR_HOME: /kit/state
      FEDWILD_CACHE: /kit/state/cache
    ports:
    - 9092:9092
    volumes:
    - .:/kit:ro
    - ./state:/kit/state
    - ./runs:/kit/runs
