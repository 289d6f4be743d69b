"""Putting a mask on a bench, reading its detectors, and scoring the gap."""
