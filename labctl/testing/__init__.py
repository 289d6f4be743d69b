"""Contract tests that any driver must pass."""
