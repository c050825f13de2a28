"""Which code a step runs, and a hash that changes when that code does. No code is run to find out.

The hash covers the step's function, what it names in its own file, and every module of the project that those import.
Comments, layout and the file's other functions have no part in it.
"""

import ast
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from data_assets.errors import UserError, suggest
from data_assets.store.hashing import digest, hash_bytes

_REFLECTION = {"globals", "locals", "vars", "eval", "exec", "modules"}  # These may reach any name.

_OWN_STEP = "Name a function of your own together with its file, as in my_steps.py:tidy."


class BuiltIn(NamedTuple):
    kind: str
    place: str  # In `curation.builtin`.
    batched: bool = False
    files: tuple[str, ...] = ()  # The settings that may name files.
    version: int = 1  # Raise it when the same text and settings give another result.


BUILT_IN = {
    "extract_html": BuiltIn("map", "extraction:ExtractHtml"),
    "c4": BuiltIn("map", "c4:c4", True),
    "redact_pii": BuiltIn("map", "pii:redact_pii", True),
    "language_id": BuiltIn("annotate", "language:LanguageId", files=("model",)),
    "classifier": BuiltIn("annotate", "classifier:Classifier", True, ("model",)),
    "url": BuiltIn("filter", "urls:UrlFilter", files=("domains", "urls", "words")),
    **{
        name: BuiltIn("filter", f"{name}:{name}", True)
        for name in ("gopher", "gopher_repetition", "fineweb", "starcoder")
    },
}


@dataclass(frozen=True)
class Code:
    module: str
    name: str
    digest: str
    roots: Sequence[Path] = ()  # The folders that its project's modules are imported from.
    files: Sequence[tuple[Path, str]] = ()  # Those modules, each with the hash of its bytes.


def built_in(kind: str, name: str) -> BuiltIn:
    if name not in BUILT_IN:
        own = [word for word, step in BUILT_IN.items() if step.kind == kind]
        raise UserError(f"there is no built-in step {name!r}; {suggest(name, own)}\n{_OWN_STEP}")
    if BUILT_IN[name].kind != kind:
        raise UserError(f"{name} goes under `{BUILT_IN[name].kind}`, not `{kind}`")
    return BUILT_IN[name]


def find_code(kind: str, target: str, folder: Path) -> Code:
    """`folder` is the config's."""
    place, _, name = target.rpartition(":")
    if not place:
        step = built_in(kind, name)
        module, _, attribute = step.place.partition(":")
        return Code(f"data_assets.curation.builtin.{module}", attribute, digest(name, step.version))
    roots, only = [folder], None
    if place.endswith(".py"):
        if not (file := folder / Path(place).expanduser()).is_file():
            raise UserError(f"{file} does not exist")
        root, module = file.parent, file.stem
        while (root / "__init__.py").exists() and root != folder:
            root, module = root.parent, f"{root.name}.{module}"
        roots = list(dict.fromkeys([root, folder]))
    elif not _locate(module := place, roots):
        only, spec = module.partition(".")[0], _installed(module.partition(".")[0])
        roots = [Path(origin).parent for origin in spec.submodule_search_locations or [spec.origin or ""]]
        if not _locate(module, roots) or not {"site-packages", "dist-packages"}.isdisjoint(roots[0].parts):
            return Code(
                module, name, digest(module, name, [hash_bytes(p.read_bytes()) for p in _locate(module, roots)])
            )
    return _project_code(module, name, roots, only)


def _installed(package: str) -> importlib.machinery.ModuleSpec:
    if not package.isidentifier() or not (spec := importlib.util.find_spec(package)):
        raise UserError(f"there is no module {package!r}, beside the config or installed")
    return spec


def _project_code(module: str, name: str, roots: Sequence[Path], only: str | None) -> Code:
    main, hashes, files = _locate(module, roots)[-1], {}, {}
    waiting = [module]
    for wanted in waiting:
        for path in _locate(wanted, roots):
            if path in files:
                continue
            root = next(root for root in roots if path.is_relative_to(root))
            package = path.relative_to(root).parts[:-1]
            statements = _parse(source := path.read_bytes(), path)
            statements = _needed_by(name, statements) if path == main else statements
            files[path] = hash_bytes(source)
            hashes[path.relative_to(root).as_posix()] = digest(list(map(ast.dump, statements)))
            imported = list(_imports(statements, package))
            if path != main and module in imported:  # Another module may use any of its names.
                hashes["all of it"] = digest(list(map(ast.dump, whole := _parse(main.read_bytes(), main))))
                imported += _imports(whole, module.split(".")[:-1])
            waiting += [each for each in imported if only in (None, each.partition(".")[0])]
    return Code(module, name, digest(name, hashes), roots, sorted(files.items()))


def _locate(module: str, roots: Sequence[Path]) -> list[Path]:
    """The files that importing a module of the project runs, its own last. None if it is not the project's."""
    parts = module.split(".")
    for root in () if parts[0] in ("data_assets", *sys.builtin_module_names) else roots:
        packages = [root.joinpath(*parts[:depth], "__init__.py") for depth in range(1, len(parts) + 1)]
        if (own := packages[-1]).is_file() or (own := root.joinpath(*parts[:-1], f"{parts[-1]}.py")).is_file():
            return [*(path for path in packages[:-1] if path.is_file()), own]
    return []


@lru_cache(maxsize=256)
def _parse(source: bytes, path: Path) -> list[ast.stmt]:
    try:
        return ast.parse(source, str(path)).body
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}") from None


def _needed_by(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    """All but the definitions that nothing which `name` needs refers to."""
    words, needed = {name.partition(".")[0]}, set()
    while added := [s for s in statements if s not in needed and (not (own := _defines(s)) or own & words)]:
        needed.update(added)
        for node in (node for statement in added for node in ast.walk(statement)):
            words.add(node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else "")
    return statements if words & _REFLECTION else [each for each in statements if each in needed]


def _defines(statement: ast.stmt) -> set[str]:
    """The names that a statement binds, if it surely does nothing else."""
    match statement:
        case ast.FunctionDef(decorator_list=[]) | ast.ClassDef(decorator_list=[], bases=[], keywords=[]):
            return {statement.name}
        case (
            ast.Assign(targets=[ast.Name(id=bound)], value=value)
            | ast.AnnAssign(target=ast.Name(id=bound), value=value)
        ):
            return set() if value and any(isinstance(node, ast.Call) for node in ast.walk(value)) else {bound}
    return set()


def _imports(statements: Sequence[ast.stmt], package: Sequence[str]) -> Iterator[str]:
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*(package[: len(package) - node.level + 1] if node.level else ()), *filter(None, [node.module])]
            yield from filter(None, [".".join(base), *(".".join([*base, alias.name]) for alias in node.names)])
