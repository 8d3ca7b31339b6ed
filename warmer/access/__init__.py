"""Being let into Redis, by the store and the broker alike: logins, TLS, and what a server permits."""
