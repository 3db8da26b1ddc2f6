"""Run the statistics of `liveband.inference` on the ledger of a live experiment."""
