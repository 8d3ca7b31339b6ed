# The demo shop. Choose a login for Flower first:
#
#   echo "WARMER_FLOWER_LOGIN=me:$(openssl rand -hex 12)" >> .env
#   docker compose up                      # Flower on port 5555
#   docker compose --profile sentinel up   # and a second fleet, on Sentinel, with its Flower on port 5556

x-shop: &shop
  DATABASE_URL: postgresql://shop:${POSTGRES_PASSWORD:-shop}@postgres/shop
  SALE_AT: ${SALE_AT:-}  # when the flash sale starts; see schedules/events.yaml

x-login: &login
  WARMER_FLOWER_LOGIN: ${WARMER_FLOWER_LOGIN:?set it to USER:PASSWORD, for instance in .env}

x-check: &check
  interval: 2s
  timeout: 3s
  retries: 30

x-redis: &redis
  image: redis:7.4
  user: redis
  restart: unless-stopped
  healthcheck:
    <<: *check
    test: [CMD, redis-cli, ping]

x-warmer: &warmer
  build: .
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  environment: &single
    <<: *shop
    REDIS_URL: redis://redis:6379/0
  depends_on:
    redis: {condition: service_healthy}
    seed: {condition: service_completed_successfully}
  healthcheck: &health
    test: [CMD, warmer, health]
    interval: 15s
    timeout: 10s
    start_period: 30s

x-flower: &flower
  command: [warmer, flower, --address, 0.0.0.0]
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

x-sentinel: &sentinel
  <<: *redis
  profiles: [sentinel]
  networks: [sentinel]
  # Sentinel records each failover in its configuration, so the file is written only once.
  command:
    - sh
    - -c
    - >-
      test -e sentinel.conf || printf '%s\n'
      'sentinel monitor shop 172.29.53.2 6379 2'
      'sentinel down-after-milliseconds shop 2000'
      'sentinel failover-timeout shop 10000'
      > sentinel.conf; exec redis-server sentinel.conf --sentinel
  depends_on:
    redis-a: {condition: service_healthy}
    redis-b: {condition: service_healthy}
  healthcheck:
    <<: *check
    test: [CMD-SHELL, "redis-cli -p 26379 sentinel ckquorum shop | grep -q ^OK"]

x-warmer-on-sentinel: &warmer-on-sentinel
  <<: *warmer
  profiles: [sentinel]
  networks: [default, sentinel]
  environment: &watched
    <<: *shop
    REDIS_SENTINELS: sentinel-1:26379,sentinel-2:26379,sentinel-3:26379
  volumes: ["./deploy/sentinel.yaml:/app/schedules/redis.yaml:ro"]
  depends_on:
    sentinel-1: {condition: service_healthy}
    seed: {condition: service_completed_successfully}

services:
  redis:
    <<: *redis
    command: [redis-server, --save, ""]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]

  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-shop}  # its port is not published
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      <<: *check
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, shop]

  seed:
    <<: *warmer
    command: [python, -m, tasks.seed]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck: {disable: true}

  beat:
    <<: *warmer
    command: [warmer, beat]

  worker:
    <<: *warmer
    command: [warmer, worker]
    deploy: {replicas: 2}

  flower:
    <<: [*flower, *warmer]
    environment:
      <<: [*single, *login]
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]

  # Fixed addresses: the name of a stopped container no longer resolves, which stalls Sentinel.
  redis-a:
    <<: *redis
    profiles: [sentinel]
    command: [redis-server, --save, ""]
    networks:
      sentinel: {ipv4_address: 172.29.53.2}

  redis-b:
    <<: *redis
    profiles: [sentinel]
    command: [redis-server, --save, "", --replicaof, 172.29.53.2, "6379"]
    networks:
      sentinel: {ipv4_address: 172.29.53.3}

  sentinel-1: *sentinel
  sentinel-2: *sentinel
  sentinel-3: *sentinel

  beat-ha:
    <<: *warmer-on-sentinel
    command: [warmer, beat]
    deploy: {replicas: 2}

  worker-ha:
    <<: *warmer-on-sentinel
    command: [warmer, worker]
    deploy: {replicas: 2}

  flower-ha:
    <<: [*flower, *warmer-on-sentinel]
    environment:
      <<: [*watched, *login]
    ports: ["127.0.0.1:${FLOWER_HA_PORT:-5556}:5555"]

networks:
  sentinel:
    ipam:
      config: [{subnet: 172.29.53.0/24, ip_range: 172.29.53.128/25}]

volumes:
  database:
