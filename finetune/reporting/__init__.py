"""The results of a run or a comparison, as people read them."""
