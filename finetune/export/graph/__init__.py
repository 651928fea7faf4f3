"""Turns raw text into rows of token ids with TensorFlow operations, so that a SavedModel needs no Python."""
