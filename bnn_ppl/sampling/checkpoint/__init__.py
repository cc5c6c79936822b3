"""A run's log on disk, from which it can continue."""
