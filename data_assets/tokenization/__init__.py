"""Training tokenizers, encoding with them, and labelling code structure."""
