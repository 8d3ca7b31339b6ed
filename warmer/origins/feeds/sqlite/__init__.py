"""The feed of SQLite: triggers write to a ring, and consumers keep their places in a file beside it."""
