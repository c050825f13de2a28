# Dagster's settings. Each store gets a copy, which is then yours to edit. It names no path, so the store can be moved.
telemetry:
  enabled: false
nux:
  enabled: false

compute_logs:  # Steps print nothing, and capturing it would take over the terminal of `data-assets build`.
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

concurrency:
  runs:
    max_concurrent_runs: 1  # One run uses every core. Raise it with Ray, or with a low `compute.workers`.
  pools:
    default_limit: 1
    granularity: run  # A run holds its pools for as long as it is in progress, so a kill strands no slot.

run_queue:
  dequeue_interval_seconds: 1
  max_user_code_failure_retries: 3  # A busy machine, or a reload, may leave the code server silent for a while.
  user_code_failure_retry_delay: 10

run_monitoring:
  enabled: true

retention:
  sensor:
    purge_after_days:
      skipped: 1
