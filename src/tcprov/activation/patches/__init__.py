"""The changes that tcprov makes to Triton, Inductor and vLLM inside the user's process."""
