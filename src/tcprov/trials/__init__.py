"""Start the kernel and torch probes, and read their results."""
