"""What another allocation would have earned on a log."""
