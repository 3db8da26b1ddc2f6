"""Check what users pass in: numbers, text, durations and text forms, each against its limit."""
