"""The folder that `tcprov verify` puts on PYTHONPATH."""
