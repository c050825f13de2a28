# The Pile's layout: train/NN.jsonl.zst, val.jsonl.zst and test.jsonl.zst, with all domains mixed in each file.
store: pile_store
sources:
  pile:
    path: pile  # A folder, or a URL such as s3://bucket/pile.
    partition_by_field: meta.pile_set_name  # Gives pile-github, pile-wikipedia-en and so on.
