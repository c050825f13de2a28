"""Dagster's view of the pipeline. Nothing is processed here."""
