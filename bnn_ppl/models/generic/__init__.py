"""What the package needs to know of any NumPyro model."""
