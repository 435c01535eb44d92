"""The Python API that `bench` exports. The command line is a thin layer over it."""
