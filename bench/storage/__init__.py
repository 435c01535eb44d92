"""The result directory: its tables and manifest, and how they are read, merged and preserved."""
