"""Following a database, with real beat and worker processes at their default settings."""
