"""Samplers, as NumPyro ``MCMCKernel`` subclasses."""
