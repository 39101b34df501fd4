"""Both papers' experiments, and a test of each of their claims."""
