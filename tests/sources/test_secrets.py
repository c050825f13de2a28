import os
import subprocess

import pytest

from data_assets.errors import UserError
from tests.sources.test_listing import listed
from tests.support.formats import tar

SECRETS = ["id_ed25519", "keys/id_rsa_work", "prod.env", "app.env.local", "tls/server.KEY", "a.pem.bak", "b.p12"]
ORDINARY = ["env.py", "id_ed25519.pub", "id_rsa.py", "monkey", "vite.env.ts"]
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n" + "made up\n" * 20


def git(folder, *arguments):
    identity = ["-c", "user.name=made-up", "-c", "user.email=made-up@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def repo(corpus):
    corpus.write("repo/kept.py", "kept")
    git(corpus.root / "repo", "init")
    git(corpus.root / "repo", "add", ".")
    git(corpus.root / "repo", "commit", "-m", "First")
    return corpus.root / "repo"


def test_a_linked_worktree_follows_its_repositorys_rules(corpus, repo):
    git(repo, "worktree", "add", "../linked")
    git(repo, "config", "core.excludesFile", str(corpus.write("rules", "own.py\n")))
    corpus.write("repo/.git/info/exclude", "private.py\n")
    for folder in ("repo", "linked", "linked/sub"):
        for name in ("kept.py", "own.py", "private.py"):
            corpus.write(f"{folder}/{name}", "")
    assert listed(repo, ["**"]) == listed(corpus.root / "linked/sub", ["**"]) == ["kept.py"]
    assert listed(corpus.root, ["*.py"]) == ["linked/kept.py", "linked/sub/kept.py", "repo/kept.py"]


def test_no_program_that_a_repository_names_is_run(corpus, repo):
    (program := corpus.write("monitor", f"#!/bin/sh\ntouch {corpus.root}/ran\n")).chmod(0o755)
    git(repo, "config", "core.fsmonitor", str(program))
    assert listed(repo, ["**"]) == ["kept.py"]
    assert not (corpus.root / "ran").exists()
    git(repo, "status")
    assert (corpus.root / "ran").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_repository_is_an_error(repo, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    os.chown(repo, 12345, 12345)
    with pytest.raises(UserError, match=r"Git cannot tell .*safe\.directory"):
        listed(repo, ["**"])


def test_a_repository_that_git_cannot_read_is_an_error(corpus, repo):
    corpus.write("repo/.git/config", "[broken")
    with pytest.raises(UserError, match=r"Git cannot tell .*bad config"):
        listed(repo, ["**"])


def test_any_name_can_be_ignored_and_a_copied_submodule_has_its_rules(corpus):
    corpus.write(".git", "gitdir: ../gone\n")
    corpus.write(".gitignore", "*.log\n")
    for name in (":(top)a", "-b", "c\nd", "*", "é"):
        corpus.write(name, "")
        corpus.write(f"{name}.log", "")
    assert listed(corpus.root, ["**"]) == ["*", "-b", ":(top)a", "c\nd", "é"]


def test_keys_and_environment_files_are_left_out_and_counted(corpus):
    for name in SECRETS + ORDINARY:
        corpus.write(f"data/{name}", name)
    corpus.write("data/deploy", KEY)
    corpus.write("data/account.json", '{"type": "service_account", "private_key": "' + KEY + '"}')
    for files in ("**", ["*.*", "/*", "keys/*", "tls/"]):
        assert corpus.source(files=files).rows("text") == ORDINARY
        assert corpus.manifest("raw[data]").counts["left_out:secret"] == len(SECRETS) + 2
    named = listed(corpus.root / "data", ["**", "*.{env,key}", "id_ed25519", "deploy"])
    assert set(named) - set(ORDINARY) == {"prod.env", "tls/server.KEY", "id_ed25519", "deploy"}
    assert listed(corpus.root / "data/*.env", ["**"]) == listed(corpus.root / "data/prod.env", ["**"]) == ["prod.env"]


def test_secrets_in_an_archive_are_left_out(corpus):
    corpus.write("a.tar", tar({name: name.encode() for name in SECRETS + ORDINARY}))
    assert corpus.source(path="a.tar", files="**").rows("text") == ORDINARY
    assert corpus.manifest("chunks[data]").counts["left_out:secret"] == len(SECRETS)
