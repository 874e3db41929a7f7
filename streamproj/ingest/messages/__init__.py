"""From the bytes of messages to arrays of times, columns and values."""
