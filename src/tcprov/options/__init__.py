"""The options: what each one is, how its value is parsed, and whose choice of it wins."""
