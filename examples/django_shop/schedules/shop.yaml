redis: ${REDIS_URL:-redis://127.0.0.1:6379}
namespace: shop
imports: [shop.catalog]
setup: warmer.django:setup
around_load: warmer.django:around_load

origins:
  db: {rate: 200/s, concurrency: 4}
