"""Where gas comes from: leaks and polar plots."""
