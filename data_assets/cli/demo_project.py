"""The demo's config: real text that came with Python and with this package's dependencies."""

import json
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from data_assets.config.project import CONFIG_NAME
from data_assets.pipeline.hardware import visible_gpus

_TEMPLATE = """\
# A demo over text that is already on this machine. Edit it, and run `data-assets build` again.
sources:
  python:  # The standard library's top-level modules.
    path: {stdlib}
    files: "/*.py"
    language: python
  cpp:  # Apache Arrow's headers.
    path: {headers}
    files: "**/*.h"
    language: cpp
  prose:  # The descriptions of the installed packages.
    path: {packages}
    files: "/*.dist-info/METADATA"
    domain: documentation
validation_fraction: 0.02
tokenizers:
  bpe: {{vocab_size: 16384}}
"""


def write_demo_project(folder: Path) -> Path:
    """The config's path. One that is already there is kept."""
    file = folder / CONFIG_NAME
    if not file.exists():
        spec = find_spec("pyarrow")
        arrow = Path(str(spec and spec.origin)).parent
        places = {"stdlib": sysconfig.get_path("stdlib"), "headers": arrow / "include", "packages": arrow.parent}
        folder.mkdir(parents=True, exist_ok=True)
        text = _TEMPLATE.format(**{name: json.dumps(str(path), ensure_ascii=False) for name, path in places.items()})
        file.write_text(text + ("entropy: {model: transformer, size: small}\n" if visible_gpus() else ""), "utf-8")
    return file
