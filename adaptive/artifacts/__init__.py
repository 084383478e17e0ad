"""Things that users store: heads, cost profiles and traces."""
