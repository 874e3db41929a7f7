"""Where messages come from, and where predictions go."""
