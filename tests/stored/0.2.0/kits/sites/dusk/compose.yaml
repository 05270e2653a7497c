# This site alone.
name: fedwild-site-dusk-1
services:
  site:
    image: fedwild-edge:0.2.0
    pull_policy: never
    user: ${FEDWILD_USER:-10001:10001}
    working_dir: /kit
    command:
    - fedwild
    - serve
    - flower-supernode
    - --superlink
    - fl.example.org:9092
    - --port
    - '9094'
    - --root-certificates
    - ca.crt
    - --auth-supernode-private-key
    - node.key
    - --node-config
    - policy="policy.yaml"
    healthcheck:
      test:
      - CMD
      - python
      - -c
      - import httpx; httpx.get('http://127.0.0.1:9094/health', trust_env=False).raise_for_status()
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
    volumes:
    - .:/kit:ro
    - ./state:/kit/state
    - ${FEDWILD_DATA:-./data}:/kit/data:ro
