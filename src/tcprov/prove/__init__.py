"""The smoke test, and what its failures mean."""
