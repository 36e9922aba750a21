"""Training calibrators from co-location tables and from captured PID windows.

`cli` parses the options, `loader` reads the tables, and `jobs` calls `colocation` or `windows` for each
model. Those two use `reports`, `methods` and `data`, each of which imports only those after it.
"""
