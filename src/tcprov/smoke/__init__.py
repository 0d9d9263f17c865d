"""Start the probes of the smoke tests, and return typed results. Nothing here repairs."""
