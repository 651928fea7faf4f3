"""Running a saved model on new texts, and writing what it gives."""
