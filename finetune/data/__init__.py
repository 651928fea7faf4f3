"""Labelled examples, their labels and their splits."""
