redis: ${REDIS_URL:-redis://127.0.0.1:6379}
namespace: tenants

origins:
  crm:
    url: ${CRM_URL:-http://127.0.0.1:8001}
    rate: 600/min                # for all processes together
    concurrency: 2

caches:
  contact:
    origin: crm
    key: {tenant: str, id: int}
    http: /{tenant}/contacts/{id}.json
    ttl: 10m
    tags: ["tenant:{tenant}"]
  plan:
    origin: crm
    key: {tenant: str}
    http: /{tenant}/plan.json
    ttl: 1h
    tags: ["tenant:{tenant}"]
