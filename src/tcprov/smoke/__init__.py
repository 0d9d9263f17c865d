"""Starts the probes and returns typed results. It repairs nothing."""
