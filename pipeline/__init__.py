"""Data sets in, Parquet out."""
