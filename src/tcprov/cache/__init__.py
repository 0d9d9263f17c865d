"""All that a call with a receipt imports. Every import here is paid at each program's start."""
