"""What rewards add up to, as arrays: scores, buckets, sums and delay. It knows no database."""
