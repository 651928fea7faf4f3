"""Stage 1: learn a vocabulary."""
