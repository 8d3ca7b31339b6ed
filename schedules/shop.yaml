# The demo shop: where its data lives, and what is cached. warmer merges the files of this folder.
namespace: shop
timezone: Europe/Berlin

origins:
  db:
    url: ${DATABASE_URL:-sqlite:///shop.db}  # `python -m tasks.seed` fills it
    rate: 500/s                              # queries, by all readers and workers together
    concurrency: 8
    follow: true                             # changed rows reload their keys; the seed installs the triggers

caches:
  product:
    origin: db
    key: {id: int}
    sql: SELECT id, name, category FROM products WHERE id IN :keys  # up to 500 keys a query
    ttl: ${SHOP_TTL:-10m}
    keep: &on-offer
      sql: SELECT id FROM products WHERE listed  # always warm, read or not
      hot: 500                                   # and the most read, listed or not

  # :as_of is the time of the load, except when an event asks for the prices of its start or end.
  price:
    origin: db
    key: {product_id: int}
    sql: >-
      SELECT product_id, cents FROM prices
      WHERE product_id IN :keys AND valid_from <= :as_of AND :as_of < valid_to
    ttl: ${SHOP_TTL:-10m}
    keep: *on-offer

  bestsellers:
    origin: db
    key: {category: str}
    python: tasks.loaders:bestsellers
    ttl: 1h
    keep: [garden, kitchen, office, toys]
    default: []  # with no database and no old value, the page goes out without this box
