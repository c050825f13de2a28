"""One module for each command, named after it. They defer their imports, so that `--help` is instant."""
