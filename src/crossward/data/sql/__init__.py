"""Reading tables from a database."""
