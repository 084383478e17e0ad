"""Telemetry: what the workers record, and how it reaches Prometheus."""
