"""Detect facts about the machine, without changing anything."""
