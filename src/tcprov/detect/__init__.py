"""Read-only facts about the machine, as frozen values."""
