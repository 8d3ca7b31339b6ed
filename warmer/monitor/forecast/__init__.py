"""What `warmer plan` and `warmer check` foresee: the load on each origin, and whether events will fit."""
