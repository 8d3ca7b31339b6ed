"""HTTP loaders. Imported only by a process that calls one."""
