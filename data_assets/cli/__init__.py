"""The `data-assets` command."""
