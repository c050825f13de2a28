# FineWeb's recipe (Penedo et al. 2024, arXiv 2406.17557): from a crawl's WARC files to English training text.
# `data-assets build --sample 200` shows what each step drops and changes.
sources:
  crawl: {path: crawl}

steps:
  # blocked:  {filter: url, with: {domains: blocked_domains.txt}}   # FineWeb used the UT1 lists.
  page:       {map: extract_html}                 # FineWeb used `with: {method: trafilatura}`, which is slower.
  lang:       {annotate: language_id}
  english:    {where: "lang.code = 'en' AND lang.score >= 0.65"}
  repetition: {filter: gopher_repetition}
  quality:    {filter: gopher}
  c4:         {map: c4, with: {final_punctuation: false}}
  fineweb:    {filter: fineweb}
  private:    {map: redact_pii}

selection: {dedup: near, jaccard_threshold: 0.75}
checks: {max_drop_rate: 0.99}                     # Most of a crawl is dropped.
patches: false
