"""The cold run: its lock, the list of parts and their loop, the status, doctor and bench."""
