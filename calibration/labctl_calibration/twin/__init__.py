"""A differentiable model of one table, and what it is used for. Everything here needs torch."""
