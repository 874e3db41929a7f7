"""Files into a store, all of them or nothing."""
