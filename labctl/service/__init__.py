"""A bench over ZeroMQ."""
