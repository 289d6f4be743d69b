"""Device protocols, the bench file and the show-settle-expose operation."""
