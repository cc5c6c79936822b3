"""The gradient of a wide MLP in one pass of C, for machines that have a compiler."""
