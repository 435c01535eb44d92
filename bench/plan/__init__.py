"""Planning: turns a suite and its data into validated runs, before any training."""
