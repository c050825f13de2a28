import numpy as np
import pyarrow as pa
import pytest

from data_assets.store.streaming import write_arrow_in_pieces
from data_assets.store.tables import list_column, write_arrow


def batch_of(values):
    offsets = np.array([0, len(values) // 3, len(values)])
    return pa.record_batch({"id": ["a", "b"], "values": list_column(values, offsets)})


@pytest.mark.parametrize("count", [0, 1, 1001, 6_000_003])
def test_pieces_reach_the_file_as_they_come_and_give_the_plain_writers_bytes(tmp_path, count):
    values, sizes = np.random.default_rng(0).random(count).astype(np.float16), []

    def pieces():
        for piece in np.array_split(values, 7):
            sizes.append((tmp_path / "streamed").stat().st_size)
            yield piece

    stand_in = np.empty_like(values)
    write_arrow_in_pieces(batch_of(stand_in), stand_in, pieces(), tmp_path / "streamed")
    write_arrow(batch_of(values), tmp_path / "plain")
    assert (tmp_path / "streamed").read_bytes() == (tmp_path / "plain").read_bytes()
    assert count < 1e6 or sizes[-1] > values.nbytes / 2


def test_too_few_pieces_are_an_error(tmp_path):
    stand_in = np.empty(100, np.float16)
    with pytest.raises(RuntimeError, match="2 bytes short"):
        write_arrow_in_pieces(batch_of(stand_in), stand_in, [np.ones(99, np.float16)], tmp_path / "streamed")
