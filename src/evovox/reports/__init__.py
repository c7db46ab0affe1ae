"""Self-contained HTML reports of a run directory or of an expanded recording."""
