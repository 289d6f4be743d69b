"""Thin shells over the Python API. Commands import what they need when they run, to start fast."""
