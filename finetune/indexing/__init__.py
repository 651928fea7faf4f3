"""An index of passages: cutting a corpus into them, building the index, and searching it."""
