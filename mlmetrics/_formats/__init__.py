"""Other projects' file and wire formats."""
