"""Loading a step's function in a worker, and calling it so that any error names its document."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
import pyarrow as pa

from data_assets.curation.step_code import Code
from data_assets.errors import TransientError, UserError, suggest
from data_assets.store.fingerprints import Stamp, stamp
from data_assets.store.hashing import hash_file

_decode_meta = msgspec.json.Decoder().decode


@dataclass
class _Loaded:
    modules: dict[str, ModuleType] = field(default_factory=dict)
    function: Callable[..., Any] | None = None


_loaded: dict[str, tuple[tuple[str, Code], _Loaded]] = {}  # By step: its key and code, and what they gave.


class StepError(Exception):
    """What a step did wrong. Whoever catches it knows the document."""


@contextmanager
def running(name: str, key: str, code: Code, inputs: Mapping[Path, Stamp]) -> Iterator[_Loaded]:
    """Let the project's modules be imported. Each step has its own copies, so a worker never keeps an edited one."""
    if _loaded.get(name, (None,))[0] != (key, code):
        _loaded[name] = (key, code), _Loaded()
    loaded, roots, before = _loaded[name][1], list(map(str, code.roots)), set(sys.modules)
    hidden = {module: sys.modules.pop(module) for module in _project_modules(code, before)}
    sys.modules.update(loaded.modules)
    sys.path[:0] = roots
    # Python would take cached bytecode for an edit of the same size in the same second.
    writes, sys.dont_write_bytecode = sys.dont_write_bytecode, sys.dont_write_bytecode or bool(roots)
    try:
        _require_unchanged(name, code, inputs)
        importlib.invalidate_caches()
        yield loaded
        _require_unchanged(name, code, inputs)
    except TransientError:
        del _loaded[name]
        raise
    finally:
        sys.dont_write_bytecode = writes
        del sys.path[: len(roots)]
        loaded.modules = {module: sys.modules.pop(module) for module in _project_modules(code, set(sys.modules))}
        sys.modules.update(hidden)
    known = {*(path for path, _ in code.files), *inputs}
    for file in (Path(each.__file__) for each in loaded.modules.values() if each.__file__):
        if file not in known:
            raise UserError(f"step {name} loads {file} with no `import` statement. List that file in its `inputs`.")


def _project_modules(code: Code, names: set[str]) -> list[str]:
    def is_own(package: str) -> bool:
        module = sys.modules.get(package)
        places = [vars(module).get("__file__") or "", *vars(module).get("__path__", ())] if module else []
        return any(place in (f"{root}/{package}.py", f"{root}/{package}") for place in places for root in code.roots)

    packages = {name for name in names if code.roots and "." not in name and name != "data_assets" and is_own(name)}
    return [name for name in names if name.partition(".")[0] in packages]


def _require_unchanged(name: str, code: Code, inputs: Mapping[Path, Stamp]) -> None:
    changed = [path for path, content in code.files if not path.exists() or hash_file(path) != content]
    # An inode's number may differ between the machines of a cluster.
    changed += [path for path, seen in inputs.items() if not path.exists() or stamp(path.stat())[:3] != seen[:3]]
    if changed:
        raise TransientError(f"step {name}: {changed[0]} changed during the build, or a worker cannot see it.")


def _target(code: Code) -> Any:
    module = importlib.import_module(code.module)
    if code.files and Path(module.__file__ or "") not in dict(code.files):
        raise UserError(f"Python has a module {code.module} already. Rename your file.")
    try:
        target = reduce(getattr, code.name.split("."), module)
    except AttributeError:
        known = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        raise UserError(f"{code.module} has no {code.name!r}; {suggest(code.name, known)}") from None
    if not callable(target):
        raise UserError(f"{code.name} is not a function or a class")
    return target


def parameters(code: Code, arguments: Mapping[str, Any]) -> dict[str, bool]:
    """Those that `with` leaves to be filled from a document, and whether each must be."""
    target = _target(code)
    taking = inspect.signature(target).parameters
    for name, value in arguments.items():
        if name not in taking and not any(each.kind == each.VAR_KEYWORD for each in taking.values()):
            raise UserError(f"`with`: {code.name} has no setting {name!r}; {suggest(name, list(taking))}")
        if not code.files and name in taking and isinstance(hint := taking[name].annotation, type):
            try:
                msgspec.convert(value, hint)
            except msgspec.ValidationError as error:
                raise UserError(f"`with`: {name}: {error}") from None
    if inspect.isclass(target):
        if not any("__call__" in vars(base) for base in target.__mro__):
            raise UserError(f"the class {code.name} needs a `__call__` method")
        for name, required in _required(taking.values()).items():
            if required and name not in arguments:
                raise UserError(f"it needs the setting {name!r}. Add `with: {{{name}: ...}}`.")
        listed = list(inspect.signature(target.__call__).parameters.values())[1:]
    else:
        listed = [each for each in taking.values() if each.name not in arguments]
    return _required(listed)


def _required(listed: Iterable[inspect.Parameter]) -> dict[str, bool]:
    named = (each for each in listed if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
    return {each.name: each.default is each.empty for each in named}


def function(loaded: _Loaded, code: Code, arguments: Mapping[str, Any]) -> Callable[..., Any]:
    if loaded.function is None:
        target = _target(code)
        loaded.function = target(**arguments) if isinstance(target, type) else partial(target, **arguments)
    assert loaded.function is not None
    return loaded.function


@contextmanager
def as_user_error(where: Callable[[], str]) -> Iterator[None]:
    """Turn any error of the user's code into one message, with the frames that are theirs."""
    try:
        yield
    except TransientError:
        raise
    except (UserError, StepError) as error:
        raise UserError(f"{where()}: {error}") from None
    except (Exception, SystemExit) as error:
        summary = traceback.TracebackException.from_exception(error)
        plumbing = ("curation/step", "contextlib.py", "importlib")
        summary.stack[:] = [frame for frame in summary.stack if not any(word in frame.filename for word in plumbing)]
        raise UserError(f"{where()}: {type(error).__name__}: {error}\n{''.join(summary.format()).rstrip()}") from None


def call_each(call: Callable[..., Any], rows: pa.RecordBatch, names: Sequence[str], note: Callable[[str], None]) -> Any:
    columns = [list(map(_decode_meta, rows[n].to_pylist())) if n == "meta" else rows[n].to_pylist() for n in names]
    results = []
    for document, *values in zip(rows["id"].to_pylist(), *columns, strict=True):
        note(document)
        results.append(call(**dict(zip(names, values, strict=True))))
    return results


def call_batch(
    call: Callable[..., Any], rows: pa.RecordBatch, names: Sequence[str], note: Callable[[str], None]
) -> Any:
    span = rows["id"][0].as_py() + (f" or one of the next {len(rows) - 1:,}" if len(rows) > 1 else "")
    note(span)
    try:
        results = call(**{name: rows[name] for name in names})
    except Exception as error:
        if len(rows) == 1:
            raise
        failure = error
    else:
        if isinstance(results, str | bytes | Mapping) or not hasattr(results, "__len__"):
            raise StepError(f"a batched step returns a value for each document, not a {type(results).__name__}")
        if len(results) != len(rows):
            raise StepError(f"it returned {len(results):,} values for {len(rows):,} documents")
        return results
    for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):  # To find the document, if one alone is the cause.
        call_batch(call, half, names, note)
    note(span)
    raise failure
