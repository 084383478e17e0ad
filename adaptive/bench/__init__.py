"""Compares policies: live against a server, or replayed on a cost model."""
