"""The files of other programs, on their way into the workspace and out of it."""
