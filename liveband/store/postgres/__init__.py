"""PostgreSQL: its connections, its locks and its SQL."""
