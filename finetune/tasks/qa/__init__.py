"""Extractive question answering: reading questions, scoring answers, and the task."""
