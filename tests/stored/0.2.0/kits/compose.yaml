# Every party on one machine. `fedwild provision` rewrites this file.
name: fedwild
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
    - ./server:/kit:ro
    - ./server/state:/kit/state
    - ./server/runs:/kit/runs
  site-dusk:
    image: fedwild-edge:0.2.0
    pull_policy: never
    user: ${FEDWILD_USER:-10001:10001}
    working_dir: /kit
    command:
    - fedwild
    - serve
    - flower-supernode
    - --superlink
    - superlink:9092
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
    - ./sites/dusk:/kit:ro
    - ./sites/dusk/state:/kit/state
    - ./sites/dusk/data:/kit/data:ro
    depends_on:
      superlink:
        condition: service_healthy
  site-paper:
    image: fedwild-edge:0.2.0
    pull_policy: never
    user: ${FEDWILD_USER:-10001:10001}
    working_dir: /kit
    command:
    - fedwild
    - serve
    - flower-supernode
    - --superlink
    - superlink:9092
    - --port
    - '9095'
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
      - import httpx; httpx.get('http://127.0.0.1:9095/health', trust_env=False).raise_for_status()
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
    - ./sites/paper:/kit:ro
    - ./sites/paper/state:/kit/state
    - ./sites/paper/data:/kit/data:ro
    depends_on:
      superlink:
        condition: service_healthy
  site-rust:
    image: fedwild-edge:0.2.0
    pull_policy: never
    user: ${FEDWILD_USER:-10001:10001}
    working_dir: /kit
    command:
    - fedwild
    - serve
    - flower-supernode
    - --superlink
    - superlink:9092
    - --port
    - '9096'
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
      - import httpx; httpx.get('http://127.0.0.1:9096/health', trust_env=False).raise_for_status()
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
    - ./sites/rust:/kit:ro
    - ./sites/rust/state:/kit/state
    - ./sites/rust/data:/kit/data:ro
    depends_on:
      superlink:
        condition: service_healthy
