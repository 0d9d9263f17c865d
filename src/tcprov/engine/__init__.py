"""Run the checks in this process. Only tcprov's own processes import this package."""
