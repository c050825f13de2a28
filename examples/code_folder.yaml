# A repository on this machine. Hidden files, and those that Git ignores, are left out.
store: code_folder_store
sources:
  python:
    path: project
    files: "**/*.py"
    language: python
  rust:
    path: project
    files: "**/*.rs"
    exclude: vendor
    language: rust
  docs:
    path: project
    files: "**/*.{md,rst}"
    domain: documentation
selection: {dedup: exact}
