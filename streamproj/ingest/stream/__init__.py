"""From decoded messages to committed rows, labels and predictions."""
