"""Faults injected under load. `python -m drills [NAME...]` prints target against measured."""
