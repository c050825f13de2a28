"""`data_assets.yaml` as typed, validated settings, one module for each section."""
