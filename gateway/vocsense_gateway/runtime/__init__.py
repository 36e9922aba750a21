"""The daemon: its leader, its one scheduler and the jobs that it runs."""
