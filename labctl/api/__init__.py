"""Whole jobs, one function each. The `labctl` package exports them."""
