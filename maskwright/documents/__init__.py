"""PDF, Word, HTML and Markdown files, read as paragraphs."""
