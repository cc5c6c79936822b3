"""Results as ArviZ data, and as files."""
