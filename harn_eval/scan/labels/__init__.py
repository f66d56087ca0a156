"""Labels in a second file, joined to the answers."""
