"""The one training loop, with its step, optimizer, checkpoints and reports."""
