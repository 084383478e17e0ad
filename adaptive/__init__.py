"""Adaptive Verify: speculative decoding that adapts its verification budget to the load."""
