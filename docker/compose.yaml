# A SuperLink and three sites at device levels 1, 3 and 5, with TLS and node authentication.
#   docker compose --file docker/compose.yaml run --build --rm train
# Needs Docker Engine 26 or later, for `subpath`: each party sees only its own kit.
name: fedwild-demo

x-confined: &confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  pull_policy: build

x-server: &server
  <<: *confined
  build: {context: .., dockerfile: docker/server.Dockerfile, args: [TORCH_INDEX]}

x-site: &site
  <<: *confined
  build: {context: .., dockerfile: docker/edge.Dockerfile, args: [TORCH_INDEX]}
  working_dir: /kit
  command:
    - fedwild
    - serve
    - flower-supernode
    - --superlink
    - superlink:9092
    - --port
    - "9094"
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
  depends_on:
    superlink: {condition: service_healthy}

services:
  setup:
    <<: *server
    command: [python, /opt/prepare_demo.py, /demo/deployment]
    network_mode: none
    volumes: ["demo:/demo"]

  superlink:
    <<: *server
    working_dir: /kit
    command:
      - fedwild
      - serve
      - flower-superlink
      - --fleet-api-address
      - 0.0.0.0:9092
      - --port
      - "8000"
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
    environment: {FLWR_HOME: /kit/state, FEDWILD_CACHE: /kit/state/cache}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import httpx; httpx.get('https://127.0.0.1:8000/health', trust_env=False,
          verify='ca.crt').raise_for_status()
      start_period: 60s
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      setup: {condition: service_completed_successfully}
    volumes: &server-kit
      - type: volume
        source: demo
        volume: {subpath: deployment/server}
        target: /kit
        read_only: true
      - type: volume
        source: demo
        volume: {subpath: deployment/server/state}
        target: /kit/state
      - type: volume
        source: demo
        volume: {subpath: deployment/server/runs}
        target: /kit/runs

  site-blended-0:
    <<: *site
    volumes:
      - type: volume
        source: demo
        volume: {subpath: deployment/sites/blended-0}
        target: /kit
        read_only: true
      - type: volume
        source: demo
        volume: {subpath: deployment/sites/blended-0/state}
        target: /kit/state

  site-fonts-0:
    <<: *site
    volumes:
      - type: volume
        source: demo
        volume: {subpath: deployment/sites/fonts-0}
        target: /kit
        read_only: true
      - type: volume
        source: demo
        volume: {subpath: deployment/sites/fonts-0/state}
        target: /kit/state

  site-mnist-0:
    <<: *site
    volumes:
      - type: volume
        source: demo
        volume: {subpath: deployment/sites/mnist-0}
        target: /kit
        read_only: true
      - type: volume
        source: demo
        volume: {subpath: deployment/sites/mnist-0/state}
        target: /kit/state

  train:
    <<: *server
    working_dir: /kit
    # Arguments after `run train` are further overrides.
    entrypoint: [fedwild, run, --superlink, deployment, sites.expected=3]
    environment: {FLWR_HOME: /kit/state}
    # The Control API listens on the SuperLink's loopback alone.
    network_mode: service:superlink
    depends_on:
      site-blended-0: {condition: service_healthy}
      site-fonts-0: {condition: service_healthy}
      site-mnist-0: {condition: service_healthy}
    volumes: *server-kit

volumes:
  demo:
