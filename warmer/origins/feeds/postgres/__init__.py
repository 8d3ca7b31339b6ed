"""The feed of PostgreSQL: triggers write to one table, and consumers delete what they have read."""
