"""Gaussian units, their tuning, and least squares from sums."""
