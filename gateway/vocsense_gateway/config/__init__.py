"""The sections of gateway.toml."""
