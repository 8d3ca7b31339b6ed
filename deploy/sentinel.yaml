# The `sentinel` profile of docker-compose.yml mounts this over schedules/redis.yaml.
redis:
  sentinels: ${REDIS_SENTINELS}
  master: shop
