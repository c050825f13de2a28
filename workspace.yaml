load_from:
  - python_module:
      module_name: data_assets.definitions
      location_name: data-assets
