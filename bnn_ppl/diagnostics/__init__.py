"""Convergence diagnostics and the evidence."""
