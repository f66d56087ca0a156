"""Bytes to columns, with no meaning."""
