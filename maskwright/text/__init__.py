"""Reading corpora and tables, and turning text into ids."""
