"""A score that is fitted on some rows and certified on the others."""
