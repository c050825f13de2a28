"""Datasets on the Hugging Face Hub. Every file is taken from one commit."""

import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import httpx2
from huggingface_hub import HfApi, RepoFile, constants, errors, get_session, hf_hub_url, hf_raise_for_status
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from data_assets.errors import TransientError, UserError
from data_assets.sources.formats import format_of
from data_assets.sources.listing_cache import RemoteFile
from data_assets.sources.path_filter import UNKNOWN_ENDING_ADVICE
from data_assets.sources.remote.server import TIMEOUT_SECONDS, Server, causes, response_of
from data_assets.sources.remote.web import body_from, is_encoded, range_headers
from data_assets.sources.splits import TRAIN, VALIDATION


def _limit_wait(request: httpx2.Request) -> None:
    """The Hub's client waits for ever by default, and its listing calls take no timeout."""
    limits = request.extensions.get("timeout", {})
    request.extensions["timeout"] = {
        step: limits.get(step) or TIMEOUT_SECONDS for step in httpx2.Timeout(None).as_dict()
    }


class Hub(Server):
    _card_has_splits = False

    @property
    def _name(self) -> str:
        return str(self.source.hub)

    @property
    def _folder(self) -> str:
        """Where paths inside the source start: empty, or with a slash at its end."""
        return "".join(f"{step}/" for step in (self.source.data_dir or "").split("/") if step not in ("", "."))

    def revision(self) -> str:
        with self._explained():
            info = HfApi().dataset_info(self._name, revision=self.source.revision, timeout=TIMEOUT_SECONDS)
        self._card_has_splits = bool(info.card_data and info.card_data.get("configs"))
        return str(info.sha)

    def files(self, revision: str) -> list[RemoteFile]:
        source = self.source
        with self._explained():
            HfApi().auth_check(self._name, repo_type="dataset")  # A gated dataset shows its files to anyone.
            own_rules = source.split_globs or source.files or source.partition_by_folder
            splits = {} if own_rules and not source.config else self._resolve(revision)
            if not splits:
                self.text_rows = "line"
                return self._picked(self._tree(self._folder, revision))
            # The folders beside a named config's own are other configs.
            common = posixpath.commonpath([posixpath.dirname(path) for path in splits])
            tree = self._tree(common if source.config else self._folder, revision)
        # Without a card, `datasets` guesses from the names. A guess that leaves nothing to train on is made again here.
        in_doubt = not self._card_has_splits and set().union(*splits.values()) <= {VALIDATION, "test"}
        files = []
        for file in tree:
            if found := splits.get(self._folder + file.path):
                # `datasets` does not look for splits inside an archive.
                undecided = source.split_globs or in_doubt or (format_of(file.path).is_archive and found == [TRAIN])
                files.append(
                    RemoteFile(file.path, file.size, file.version, None if undecided else self._one(file, found))
                )
        unread = self._picked(file for file in tree if self._folder + file.path not in splits)
        files = self._picked(files)
        if unread:
            self.left_out["not read by datasets"] = [file.path for file in unread]
        return files

    def _one(self, file: RemoteFile, splits: list[str]) -> str:
        named = self.source.splits
        wanted = [split for split in splits if not named or split in named] or splits[:1]
        if len(wanted) > 1:
            raise UserError(
                f"{self._name} puts {file.path} in more than one split: {', '.join(wanted)}. Choose with `splits`."
            )
        return wanted[0]

    def _tree(self, folder: str, revision: str) -> list[RemoteFile]:
        entries = HfApi().list_repo_tree(
            self._name, folder.rstrip("/") or None, recursive=True, revision=revision, repo_type="dataset"
        )
        return [
            RemoteFile(
                entry.path.removeprefix(self._folder),
                entry.size,
                f"sha256:{entry.lfs.sha256}" if entry.lfs else f"git:{entry.blob_id}",
            )
            for entry in entries
            if isinstance(entry, RepoFile)
        ]

    def _resolve(self, revision: str) -> dict[str, list[str]]:
        """The splits of each file that `load_dataset` would read."""
        import datasets

        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # That would call a host that the config does not name.
        source = self.source
        with tempfile.TemporaryDirectory() as cache:  # Empty, so that it cannot fall back on an older copy.
            try:
                builder = datasets.load_dataset_builder(
                    f"hf://datasets/{self._name}",
                    source.config,
                    self._folder[:-1] or None,
                    revision=revision,
                    cache_dir=cache,
                )
            except (RuntimeError, ValueError, FileNotFoundError) as error:
                if response_of(error):
                    raise
                if source.format and isinstance(error, FileNotFoundError):  # It knows none of their endings.
                    return {}
                raise UserError(self._why_unresolved(error)) from None
        self.text_rows = getattr(builder.config, "sample_by", "line")
        splits: dict[str, list[str]] = {}
        for split, urls in builder.config.data_files.items():
            for url in dict.fromkeys(urls):
                if not (path := url.partition(f"@{revision}/")[2]):
                    raise UserError(f"{self._name} keeps its files on another server. Give their URL as `path`.")
                splits.setdefault(path, []).append(str(split))
        return splits

    def _why_unresolved(self, error: Exception) -> str:
        if "scripts are no longer supported" in str(error):
            return (
                f"{self._name} is made by a loading script, and no remote code is run. Use a copy that holds data "
                "files, or try `revision: refs/convert/parquet` with the config's folder as `data_dir`."
            )
        if isinstance(error, FileNotFoundError):
            place = f" in {self._folder}" if self._folder else ""
            return f"{self._name} has no data files{place}. {UNKNOWN_ENDING_ADVICE}"
        said = " ".join(str(error).partition("Example of usage")[0].split())[:1000]
        return f"{self._name}: {said}. Set `config` or, to take one folder, use `data_dir`."

    def read(self, file: RemoteFile, revision: str, start: int) -> Iterator[bytes]:
        # Not `hf_hub_download`, which starts again from the first byte after an interruption.
        url = hf_hub_url(self._name, self._folder + file.path, repo_type="dataset", revision=revision)
        headers = build_hf_headers() | range_headers(start)
        with self._explained(), get_session().stream("GET", url, headers=headers, timeout=TIMEOUT_SECONDS) as response:
            hf_raise_for_status(response)
            # A `.gz` file of the listed size is as stored, whatever the header says.
            length = response.headers.get("Content-Range", response.headers.get("Content-Length", ""))
            is_stored = format_of(file.path).compression == "gzip" and length.rpartition("/")[2] == str(file.size)
            yield from body_from(response, start, decode=is_encoded(response) and not is_stored)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        name, login = self._name, "run `hf auth login` or set HF_TOKEN"
        if _limit_wait not in (hooks := get_session().event_hooks["request"]):
            hooks.append(_limit_wait)
        try:
            yield
        except errors.GatedRepoError:
            raise UserError(
                f"{name} is gated. Accept its terms at {constants.ENDPOINT}/datasets/{name}, then {login}."
            ) from None
        except errors.RepositoryNotFoundError:
            raise UserError(f"the Hub has no dataset {name}. Check the name; if it is private, {login}.") from None
        except errors.RevisionNotFoundError:
            raise UserError(f"{name} has no revision {self.source.revision!r}") from None
        except errors.RemoteEntryNotFoundError:
            raise UserError(f"{name} has no data files{f' in {self._folder}' if self._folder else ''}") from None
        except ConnectionError as error:
            if any(isinstance(each, errors.OfflineModeIsEnabled) for each in causes(error)):
                raise TransientError(f"{name} is out of reach, since HF_HUB_OFFLINE is set") from None
            raise
