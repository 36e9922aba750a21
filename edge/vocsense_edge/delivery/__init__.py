"""Delivering records to the gateway: the outbox, resending until acknowledged, and the MQTT link."""
