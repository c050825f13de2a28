"""Naming what a store serves, comparing two such states, and copying one to where it is trained on."""
