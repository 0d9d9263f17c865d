"""The cold run's parts. Each turns a Context into an Outcome, and knows no other."""
