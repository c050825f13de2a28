import os
import pickle
import subprocess
from pathlib import Path

import pytest

from tests.support.loading import loader_of, samples_of, torchrun

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(built, tmp_path_factory):
    """Each case's result on each of two ranks."""
    folder = tmp_path_factory.mktemp("ranks")
    command = [*torchrun(), "-m", "tests.loading.ranks", built.root / "store", folder]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True, timeout=600)
    ranks = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]
    return {name: [own[name] for own in ranks] for name in ranks[0]}


@pytest.mark.parametrize("case", ["prepared", "not dispatched", "wrapped", "forked", "spawned", "Trainer"])
def test_accelerate_is_refused_a_loader_that_divides_the_data_itself(results, case):
    assert all("Make the loader with world_size=1" in result for result in results[case])


@pytest.mark.parametrize(
    "case", ["not prepared", "whole, prepared", "whole, not dispatched", "whole, Trainer", "whole, stateful"]
)
def test_what_the_refusal_advises_gives_every_row(results, store, case):
    expected, seen = samples_of(loader_of(store, "document_batches")), [*results[case][0], *results[case][1]]
    assert set(seen) == set(expected)
    assert len(seen) - len(expected) <= 7 * (case != "not prepared"), "Accelerate evens out the last step by repeats"


def test_a_state_is_not_guessed_while_accelerate_reads_ahead(results):
    assert all("batches_consumed" in result for result in results["state"])


def test_a_loader_of_one_rank_alone_neither_waits_nor_disturbs_the_others(results, store):
    assert sorted(results["alone"][0] + results["alone"][1]) == sorted(
        samples_of(loader_of(store, "byte_batches", seed=2))
    )


@pytest.mark.parametrize(("case", "message"), [("seeds", "seed is 43 and 42"), ("one state", "sample is 0 and 40")])
def test_ranks_that_disagree_on_the_order_are_told(results, case, message):
    assert message in results[case][1]


def test_a_loader_that_was_made_before_the_process_group_is_refused(results):
    assert all("made before torch.distributed" in result for result in results["early"])
