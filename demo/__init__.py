"""`make demo`: the whole job on text that is already on this machine."""
