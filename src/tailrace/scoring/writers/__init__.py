"""Write tables of rows as a stream, in each of the output formats."""
