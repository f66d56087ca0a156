"""Mistakes that no single cell shows, one to a file. `all_checks` lists them."""
