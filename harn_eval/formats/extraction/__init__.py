"""Extraction results, joined to their truth."""
