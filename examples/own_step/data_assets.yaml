# Your own Python as steps. Edit a function or the threshold, and `data-assets build --dry-run` says what runs again.
sources:
  notes: {path: notes}

steps:
  unquoted: {map: my_steps.py:drop_quotes, with: {marker: ">"}}
  style:    {annotate: my_steps.py:measure}
  varied:   {where: style.distinct_words >= 0.3}

patches: false
