"""The passes over the data, and who runs them."""
