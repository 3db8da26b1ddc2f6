"""SQLite: its connection, its locks and its SQL."""
