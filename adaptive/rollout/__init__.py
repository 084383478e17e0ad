"""Revisions, their rollouts, and the state that outlives a cluster."""
