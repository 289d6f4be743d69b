"""A simulated optical table. One wave-optics model stands behind all of its devices."""
