"""Child processes, their scratch folder, and locks between processes."""
