"""An SLM or DMD on a video output."""
