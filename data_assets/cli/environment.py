"""Settings that other libraries read from the environment, here and in every worker."""

import os


def silence_telemetry() -> None:
    os.environ.update(
        DAGSTER_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_UPDATE_DOWNLOAD_COUNTS="0",
        RAY_USAGE_STATS_ENABLED="0",
    )
