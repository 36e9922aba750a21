"""What tests and benchmarks share: servers on loopback, and simulated boxes, sites and data."""
