"""Recordings of finite search spaces, and searches that are replayed from them without training.

`recorder` trains the configurations, and `recording` stores their outcomes. `planner` converts a
replay suite to batches of searches, which `runner` executes.
"""
