"""From columns to meaning: which column is which, and each row checked and parsed."""
