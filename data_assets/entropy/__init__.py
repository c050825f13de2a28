"""Next-byte models, their training and scoring, and the patch rules."""
