"""Kills and outages under a running site, and the judge of what was stored."""
