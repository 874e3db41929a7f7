"""One self-contained page on how a model fares on a store."""
