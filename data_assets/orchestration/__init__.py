"""Dagster's view of a project. Nothing is processed here, and no particular asset is named."""

from data_assets.orchestration.definitions import DataAssetsComponent, StoreResource, build_definitions

__all__ = ["DataAssetsComponent", "StoreResource", "build_definitions"]
