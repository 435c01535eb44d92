"""Datasets: loading, target encoding, feature encoding, splitting and leakage detection."""
