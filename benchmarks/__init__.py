"""Measurements of speed and accuracy. Run one with `python -m benchmarks.<name> --help`."""
