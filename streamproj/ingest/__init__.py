"""Getting rows into a store: from files, and from streams of messages."""
