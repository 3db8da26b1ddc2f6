"""Run the live policies in a world, many runs at once."""
