"""The truth that a simulation draws from."""
