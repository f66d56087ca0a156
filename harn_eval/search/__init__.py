"""Finds out which column is which, to offer it. Evidence orders the offers, and never chooses one."""
