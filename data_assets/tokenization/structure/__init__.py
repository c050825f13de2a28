"""Syntax labels and nesting depths for the tokens of code, from a tree-sitter parse."""
