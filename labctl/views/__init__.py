"""Results as people read them: the same words in a terminal, a notebook and the page."""
