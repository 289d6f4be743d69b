"""Propagation, geometry and detectors: physics only."""
