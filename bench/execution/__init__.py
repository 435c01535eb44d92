"""Computes fits in this process, in worker processes or on a Dask cluster, and caches them."""
