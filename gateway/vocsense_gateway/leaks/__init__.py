"""Where gas comes from: polar plots and source areas."""
