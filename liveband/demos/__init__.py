"""What `liveband demo` runs."""
