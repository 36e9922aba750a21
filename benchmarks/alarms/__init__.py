"""`make bench-alarms`."""
