"""What warmer keeps in Redis. `connection` has the ways to reach it."""
