"""Unattended sweeps: a file becomes a plan, the plan a journal, and the journal a report."""
