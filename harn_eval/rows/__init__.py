"""Which column means what, and the one boundary that every row passes."""
