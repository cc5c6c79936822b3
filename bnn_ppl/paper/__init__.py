"""The paper's experiments, behind ``bnn-ppl reproduce``."""
