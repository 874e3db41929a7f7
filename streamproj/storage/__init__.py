"""Zarr stores and other arrays, read and written by blocks of rows."""
