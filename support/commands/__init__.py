"""A working line for every command, and the files that it needs."""
