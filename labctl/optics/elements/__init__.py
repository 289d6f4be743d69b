"""What light may meet on its way from one plane to the next. Each kind of element has a file here."""
