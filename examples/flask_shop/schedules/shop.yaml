redis: ${REDIS_URL:-redis://127.0.0.1:6379}
namespace: flask-shop
imports: [app]                   # workers find the cached functions here, and the Flask app
