# With REDIS_URL unset, `warmer up` starts a private Redis, and readers of this folder find it.
redis: ${REDIS_URL:-}
