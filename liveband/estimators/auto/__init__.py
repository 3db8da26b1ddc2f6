"""The default estimator and its parts."""
