"""Read tables from files and DataFrames (`reader`), and parse their columns (`columns`)."""
