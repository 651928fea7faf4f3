"""What the three stages share: text, models, the training loop, flags and storage."""
