"""Suite files: their schema, search spaces, loading and validation."""
