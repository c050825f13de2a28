"""Filters, duplicates and contamination: which documents go on."""
