"""What can be learnt about a bench from its camera frames alone."""
