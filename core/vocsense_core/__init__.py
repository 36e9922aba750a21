"""Shared by all packages: units, flags, records, topics, sensor physics and model files."""

__version__ = "0.1.0"
