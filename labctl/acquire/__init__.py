"""Frames from a bench: exposure, dark frames, lag, linearity, liveness and test patterns."""
