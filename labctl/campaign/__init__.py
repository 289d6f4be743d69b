"""Runs sweeps unattended: a file becomes a plan, the plan a journal, and a runner works through it."""
