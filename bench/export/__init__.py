"""Exported models: building them, loading their files, and predicting new rows."""
