"""The predictive distribution of any model, from its draws."""
