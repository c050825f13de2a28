"""What Git ignores in a folder. Git itself is asked, in a way that runs no program that a repository names."""

import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from data_assets.errors import UserError


@dataclass(frozen=True)
class WorkTree:
    """A repository's top folder, or a folder that has a `.gitignore` and is in no repository."""

    top: str  # With a slash at its end.

    def ignored(self, paths: Sequence[str]) -> set[str]:
        """Those of these absolute paths that a rule matches, even if they are tracked."""
        # With no index, Git has nothing to refresh, filter or fetch. `./` keeps a name from being read as an option.
        command = [f"--work-tree={self.top}", "check-ignore", "--no-index", "--stdin", "-z"]
        asked = os.fsencode("".join(f"./{path[len(self.top) :]}\0" for path in paths))
        has_git = os.path.lexists(f"{self.top}.git")
        result = _git(self.top, command, asked) if has_git else None
        if not result or b"not a git repository" in result.stderr:  # Such as a submodule that was copied out.
            options = [] if has_git else ["-c", f"core.excludesFile={os.devnull}"]
            result = _git(self.top, [*options, f"--git-dir={_empty_repository().name}", *command], asked)
        if result.returncode not in (0, 1):  # 1 says that none is ignored.
            said = " ".join(os.fsdecode(result.stderr).split())
            raise UserError(f"Git cannot tell which files of {self.top} it ignores: {said}")
        return {self.top + path[2:] for path in os.fsdecode(result.stdout).split("\0")[:-1]}


def enclosing_work_trees(root: Path) -> tuple[WorkTree, ...]:
    """The repository above `root`. Naming a folder that it ignores, such as `.venv`, sets its rules aside."""
    top = next((folder for folder in (root, *root.parents) if os.path.lexists(folder / ".git")), root)
    tree = WorkTree(os.path.join(top, ""))
    return () if top == root or tree.ignored([str(root)]) else (tree,)


@cache
def _empty_repository() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    _git(os.path.join(folder.name, ""), ["init", "--bare", "--template="])
    return folder


def _git(folder: str, arguments: list[str], stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    # Inside a Git hook, variables such as GIT_DIR speak of another repository.
    env = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name.startswith("GIT_CONFIG_")}
    env |= {"GIT_CEILING_DIRECTORIES": str(Path(folder).parent), "GIT_FLUSH": "0", "LC_ALL": "C"}
    command = ["git", "-C", folder, "--no-pager", "-c", "core.fsmonitor=", *arguments]
    try:
        return subprocess.run(command, input=stdin, capture_output=True, env=env)
    except FileNotFoundError:
        raise UserError("Git is needed to leave out the files that it ignores, and is not installed") from None
