"""From raw text to rows of ids inside an exported graph."""
