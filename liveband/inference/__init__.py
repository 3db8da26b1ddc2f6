"""Statistics on plain arrays: verdicts, health tests and off-policy estimates."""
