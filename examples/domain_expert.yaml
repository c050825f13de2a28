# A Pile-style corpus for a domain expert: train on one domain, and evaluate both on it and on the Pile.
store: domain_expert_store
sources:
  uspto:
    hub: your-name/uspto  # Put your dataset's id here, or use `path:` for a folder or URL with this layout.
    domain: patents
    splits:
      train: "train/*"
      validation_pile: "val/*pile*"
      validation_domain: "val/*domain*"
      test_pile: "test/*pile*"
      test_domain: "test/*domain*"
