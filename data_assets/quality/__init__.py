"""Checks, written as SQL over the store's views."""
