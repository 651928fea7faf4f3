"""From files to rows of cells."""
