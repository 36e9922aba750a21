"""The alarm model, as logic without I/O. `register` is the way in, and docs/alarms.md states the rules."""
