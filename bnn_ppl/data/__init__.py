"""Rows of data: `Batch`, data frames, checks and labels."""
