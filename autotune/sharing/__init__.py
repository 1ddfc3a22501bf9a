"""Moves trials between databases and files: our JSON Lines, and AutoTVM's logs."""
