# A schedule that uses most settings.
redis: ${SHOP_REDIS:-}
namespace: shop:eu
timezone: Europe/Berlin
x-common: &common
  origin: db
  ttl: 1h

origins:
  db:
    url: postgres://shop@localhost/shop
    rate: 600/min
    concurrency: 8
    breaker: {failures: 3, failure_rate: 25%}
  stock-api:
    url: http://127.0.0.1:8000/api
    headers: {Authorization: "Bearer ${SHOP_TOKEN:-test}"}

caches:
  book:
    <<: *common
    key: {id: int}
    sql: |
      SELECT id, title FROM books
      WHERE id IN :keys
    keep:
      sql: SELECT id FROM books WHERE promoted
      hot: 5000
    tags: ["book:{id}"]
  offer:
    <<: *common
    ttl: 1.5h
    key: {id: int}
    sql: SELECT cents FROM offers WHERE id = :id AND since <= :as_of
    rows: many
    stale_if_error: forever
    local: false
  stock:
    origin: stock-api
    key: {store: str}
    http:
      path: /stock
      body: {store: "{store}", limit: 10}
      select: data.items.0
    ttl: 90s
    keep: {keys: [Köln, 010, 1.10, no, 12:30]}
    default: {count: 0, known: false}
    local: {memory: 8MB}
  chart:
    key: {genre: str, day: date}
    python: shop.loaders:chart
    ttl: 1d
    version: 1.10
    keep:
      keys:
        - {genre: crime, day: today-1}
        - [poetry, 2027-03-21]

events:
  book-day:
    at: 2027-04-23 09:00
    lead: 10 minutes
    hold: 2h
    warm:
      book: kept
      offer: {keys: [1, 2], cutover: true}
  weekdays:
    cron: "30 6 * * mon-fri"
    timezone: UTC
    warm: {chart: kept}
