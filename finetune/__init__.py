"""Stage 3: fine-tune an encoder on labelled text."""
