"""A clinical trial's analysis and stopping rules."""
