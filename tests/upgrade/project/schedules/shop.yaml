# Only settings that 0.1.0 knows. The ttls are long so that no key's slot falls within a test.
redis: ${REDIS_URL}
imports: [shop]

origins:
  db: {url: "${DATABASE_URL}"}
  api: {url: "${API_URL}"}
  vendor: {url: "${VENDOR_URL}"}

caches:
  product:
    origin: db
    key: {id: int}
    sql: SELECT id, name FROM products WHERE id IN :keys
    ttl: 30d
  typed-product:
    origin: db
    key: {id: int}
    sql: SELECT id, name FROM products WHERE id = :id
    type: shop:Product
    ttl: 30d
  named:
    origin: db
    key: {name: str, id: int}
    sql: SELECT id, name FROM products WHERE (name, id) IN :keys
    tags: ["name:{name}", products]
    ttl: 30d
  catalog:
    origin: db
    sql: SELECT id, name FROM products ORDER BY id
    rows: many
    ttl: 30d

  page:
    origin: api
    key: {id: int}
    http: /page/{id}
    tags: ["page:{id}"]
    ttl: 30d
  stock:
    origin: api
    key: {store: str, item: uuid, open: bool}
    http: {path: "/stock/{store}", body: {item: "{item}", open: "{open}"}, select: items.0}
    ttl: 30d
  quote:
    origin: vendor
    key: {id: int}
    http: /quote/{id}
    ttl: 30d
    keep: [1]

  ranking: {key: {region: str, day: date}, python: "shop:ranking", version: "3", ttl: 30d}
  squares: {key: {n: int}, python: "shop:squares", batch: 100, ttl: 30d}
  invoice: {key: {id: int}, python: "shop:invoice", type: "shop:Invoice", ttl: 30d}
  image: {key: {id: int}, python: "shop:image", ttl: 30d}
  price: {key: {id: int}, python: "shop:price", ttl: 30d, keep: none}

  banner: {origin: api, key: {id: int}, http: "/banner/{id}", ttl: 30d, keep: [1, 2]}
  feature:
    origin: api
    key: {id: int}
    http: /feature/{id}
    ttl: 30d
    keep: {python: "shop:featured", every: 1s}
  pulse: {origin: api, http: /pulse, ttl: 1s, keep: always}

events:
  sale:
    lead: 1h
    hold: 1d
    warm:
      price: {keys: [1, 2], cutover: true}
  flash-sale:
    lead: 4s
    hold: 1d
    warm:
      price: {keys: [3], cutover: true}
