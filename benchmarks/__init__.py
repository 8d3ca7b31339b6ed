"""warmer beside its peers, on real servers. Run `python -m benchmarks --help`."""
