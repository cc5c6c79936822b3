"""Multilayer perceptrons as NumPyro models."""
