"""Follows a database: turns its changed rows into the keys and tags to invalidate."""
