"""Vectors for search and for comparing texts."""
