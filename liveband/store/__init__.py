"""Schema, connections, ledger and summaries: the only SQL, and no statistics."""
