"""Executes the runs of a plan: search, refit, combine and score."""
