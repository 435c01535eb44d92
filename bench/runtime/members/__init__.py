"""The fitted models of an export. Each module imports only its own library."""
