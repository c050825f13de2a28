"""Which entries of a folder, bucket or archive belong to a source, going by their paths."""

import re
from collections.abc import Sequence

import bracex
from wcmatch import glob

from data_assets.errors import UserError
from data_assets.sources.formats import KNOWN_ENDINGS, format_of

MAX_ALTERNATIVES = 100_000
_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.IGNORECASE | glob.FORCEUNIX


def has_wildcards(text: str) -> bool:
    return bool(re.search(r"[*?]|\[.+\]", text)) or expand_braces(text) != [text]


def expand_braces(pattern: str) -> list[str]:
    try:
        return bracex.expand(re.sub(r"[\\$]", r"\\\g<0>", pattern), limit=MAX_ALTERNATIVES)
    except bracex.ExpansionLimitException:
        raise UserError(f"braces may stand for at most {MAX_ALTERNATIVES:,} names") from None


class Globs:
    """As in `.gitignore`, a glob with no slash before its end matches a name at any depth.

    With `folders`, one that matches a folder matches all below it.
    """

    def __init__(self, patterns: Sequence[str], *, folders: bool) -> None:
        whole, leading = [], []
        for pattern in (each for given in patterns for each in expand_braces(given)):
            pattern = pattern.replace("\\", "\\\\")
            # A name may really have brackets in it, as `pages/[id].js` has.
            for spelling in dict.fromkeys([pattern, pattern.replace("[", r"\[")]):
                steps = [step for step in spelling.split("/") if step not in ("", ".")]
                if "/" not in pattern.rstrip("/"):
                    steps.insert(0, "**")
                if (folders or pattern.endswith("/")) and steps[-1:] != ["**"]:
                    steps.append("**")
                whole += [steps, steps[:-1]] if steps[-1:] == ["**"] else [steps]
                leading += [steps[:depth] for depth in range(1, len(steps) + (steps[-1:] == ["**"]))]
        self._whole, self._leading = _compile(whole), _compile(leading)

    def match(self, path: str) -> bool:
        return self._whole.match(path) is not None

    def may_match_inside(self, folder: str) -> bool:
        return self._leading.match(folder) is not None


def _compile(globs: list[list[str]]) -> re.Pattern[str]:
    """One expression for all, which is quicker than trying each in turn."""
    expressions, _ = glob.translate(["/".join(steps) for steps in globs if steps], flags=_FLAGS, limit=0)
    return re.compile("|".join(expressions) or "(?!)")


NOT_MATCHED = "not matched"
SECRET = "secret"
UNKNOWN_ENDING_ADVICE = (
    "For data with another ending or none, set `format`, such as `format: jsonl`. "
    'To take each file as one document, set `files`, such as `files: "**/*.py"`.'
)
# Files that describe a dataset, and what `datasets` and Spark leave beside the one they save.
_DESCRIBES_DATA = re.compile(
    r"(readme|licen[cs]e|changelog|\w*(md5|sha\d+|check)sums?)((\.[a-z_-]+)?\.(txt|text|md|rst))?"
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow"
    r"|_success|_(common_)?metadata|_(started|committed)_\d+",
    re.IGNORECASE,
)
# Private keys, key stores and files of environment variables, and their backups.
_SECRET_NAME = re.compile(
    r"(?:(?:\A|[._-])(?:id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*|ssh_host_\w+_key)|\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore)"
    r"|\.env(?:\.(?:local|dev|development|test|stage|staging|prod|production))*)(?:~|\.bak|\.old|\.orig|\.backup)?\Z",
    re.IGNORECASE,
)


class NoDataFilesError(UserError):
    """Its first argument is the problem alone, for a place that is not a source and has no `files`."""

    def __str__(self) -> str:
        return f"{self.args[0]} {UNKNOWN_ENDING_ADVICE}"


class PathFilter:
    """Each method gives the reason why an entry is left out, or None."""

    def __init__(
        self, files: Sequence[str], exclude: Sequence[str], within: str = "", *, any_ending: bool = False
    ) -> None:
        """`within` is the glob that `path` ends in."""
        self._any_ending = any_ending
        self._files = Globs(files, folders=False) if files else None
        self._exclude = Globs(exclude, folders=True) if exclude else None
        self._within = Globs([f"/{within}"], folders=True) if within else None
        self._named = Globs([f"/{within}"], folders=False) if within else None
        globs = [each for glob in [*files, f"/{within}"] for each in expand_braces(glob)]
        self._by_name = Globs([glob for glob in globs if _gives_name(glob)], folders=False)

    def names(self, path: str) -> bool:
        """Whether a glob gives the file's name or ending, as `*.env` does and `conf/*` does not."""
        return self._by_name.match(path)

    def folder(self, path: str, name: str) -> str | None:
        if name.startswith(".") or name == "__MACOSX":
            return "hidden"
        if self._exclude and self._exclude.match(path):
            return "excluded"
        reach = self._within or self._files
        return NOT_MATCHED if reach and not reach.may_match_inside(path) else None

    def file(self, path: str, name: str) -> str | None:
        if name[0] == ".":
            return "hidden"
        if self._exclude and self._exclude.match(path):
            return "excluded"
        if self._within and not self._within.match(path):
            return NOT_MATCHED
        if not self._files:
            if not (self._any_ending or format_of(name).kind) or _DESCRIBES_DATA.fullmatch(name):
                return "not data"
        # An archive that lies among code is opened only if `path` or `files` names it.
        elif not (self._files.match(path) or (self._named and self._named.match(path) and format_of(name).is_archive)):
            return NOT_MATCHED
        if (self._files or self._any_ending) and _SECRET_NAME.search(name) and not self.names(path):
            return SECRET
        return None

    def entry(self, path: str) -> str | None:
        """For a file of a flat listing, whose folders have not been asked about."""
        *folders, name = path.split("/")
        return "hidden" if any(folder.startswith(".") for folder in folders) else self.file(path, name)


def _gives_name(glob: str) -> bool:
    name = glob.rpartition("/")[2]
    return bool(name) and (name[-1] not in "*?" or name.startswith("id_") or bool(_SECRET_NAME.search(name.strip("*"))))


def nothing_to_read(location: str, files: Sequence[str], left_out: dict[str, int]) -> UserError:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(left_out.items()))
    found = f" (left out: {reasons})" if reasons else ""
    if files:
        return UserError(f"no file in {location} matches `files: {', '.join(files)}`{found}")
    return NoDataFilesError(f"{location} has no data files{found}. Those end in {KNOWN_ENDINGS}.")
