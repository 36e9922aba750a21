"""Finding, placing and weighing leaks: one dispersion model, and one estimator on it."""
