"""Immutable files named by their content, the manifests that publish them, and SQL views over both."""
