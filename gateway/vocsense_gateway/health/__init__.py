"""Whether each box is watching each quantity, and if not, why."""
