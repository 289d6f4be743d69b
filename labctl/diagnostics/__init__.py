"""Help with setting up a table: the doctor, the search for the focus, and alignment."""
