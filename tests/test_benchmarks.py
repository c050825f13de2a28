"""The benchmarks are too slow to run here, but must keep up with the package."""

import importlib
import pkgutil

import benchmarks


def test_every_benchmark_imports():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    assert "shards" in names
    for name in names:
        importlib.import_module(f"benchmarks.{name}")
