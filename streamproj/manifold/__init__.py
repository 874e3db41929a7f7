"""Neighbours, reconstruction weights and the embedding of the references."""
