"""`save` and `load`: netCDF, and the readers of older formats."""
