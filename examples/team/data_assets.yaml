# The project that definitions.py puts among a team's own assets.
sources:
  notes:
    path: notes.jsonl
    deps: [exported_notes]  # The Dagster asset that writes it.
tokenizers:
  bpe: {vocab_size: 1000}
patches: false
