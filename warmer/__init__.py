"""Background cache warming."""
