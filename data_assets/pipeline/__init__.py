"""The stages as one graph: what is outdated and why, and where its work runs."""
