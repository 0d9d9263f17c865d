"""The error texts that tcprov knows, and how it quotes one. `signatures.py` is the table."""
