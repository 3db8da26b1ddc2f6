"""Each arm's mean reward as a function of the visitor. `fitting.py` has the outline."""
