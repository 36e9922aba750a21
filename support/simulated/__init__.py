"""Seeded data whose truth is known."""
