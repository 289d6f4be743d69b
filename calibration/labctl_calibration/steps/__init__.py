"""The steps of a calibration. Each is an acquisition, then a pure fit."""
