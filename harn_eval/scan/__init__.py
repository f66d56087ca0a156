"""Files and passes over them, here or on Dask workers."""
