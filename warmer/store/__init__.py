"""Everything that warmer keeps in Redis, and the ways to reach it."""
