"""From logits to answers. It needs only NumPy."""
