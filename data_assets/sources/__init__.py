"""Listing, downloading and decoding source files, and cutting them into chunks."""
