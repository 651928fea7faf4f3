"""Encoders and heads that equal their Transformers namesakes."""
