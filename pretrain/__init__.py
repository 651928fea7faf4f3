"""Stage 2: pretrain an encoder on raw text."""
