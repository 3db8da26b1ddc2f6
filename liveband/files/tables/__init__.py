"""Read and write tables. Nothing here knows of experiments."""
