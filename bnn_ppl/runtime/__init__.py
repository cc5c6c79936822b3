"""Compiling, the cache, tracing and the machine's limits."""
