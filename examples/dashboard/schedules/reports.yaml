redis: ${REDIS_URL:-redis://127.0.0.1:6379}
namespace: dashboard

origins:
  warehouse: {concurrency: 2, timeout: 10m}

caches:
  revenue:
    origin: warehouse
    key: {region: str}
    python: queries:revenue
    codec: frames:arrow
    ttl: 6h
    on_miss: background          # only workers run the query
    wait: 1s
    keep: {keys: [north], hot: 100}

events:
  after-import:
    warm: {revenue: kept}
