"""The workspace: masks and measurements, and their import and export."""
