"""Decoding source files into rows: one module for each family of formats. `files.py` chooses among them."""
