"""One module per instrument. Each imports its library only when it is opened."""
