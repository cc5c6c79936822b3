"""Compiled blocks, and the pool of chains that runs them."""
