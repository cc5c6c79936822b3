"""Multilayer perceptrons as NumPyro models, and what the package needs to know of any model."""
