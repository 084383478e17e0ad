"""The mathematics of the verification budget. Imports NumPy and PyTorch only."""
