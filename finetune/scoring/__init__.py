"""What tasks are scored with: formulas, baselines, linear probes and pictures."""
