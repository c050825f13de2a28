import pytest

from tests.curation.test_contamination import QUESTION

TEXT = " ".join(f"word{number}" for number in range(200))


@pytest.fixture
def split(workspace):
    workspace.write("data/a-train.jsonl", [TEXT, f"{TEXT} more", QUESTION])
    workspace.write("data/b-test.jsonl", [TEXT, f"{QUESTION} then"])
    return workspace.configure(sources={"data": {"path": "data", "splits": {"train": "a-*", "test": "b-*"}}})


@pytest.mark.parametrize(("dedup", "losers"), [("exact", [1]), ("near", [1, 2, 3])])
def test_a_held_out_document_survives_its_copy_in_train(split, dedup, losers):
    split.configure(selection={"dedup": dedup}).build("selection")
    assert split.sql(
        "SELECT loser.split, loser.source_row AS row, winner.split AS winner FROM dropped "
        "JOIN documents loser USING (id) JOIN kept winner ON winner.id = duplicate_of ORDER BY row"
    ) == [{"split": "train", "row": row, "winner": "test"} for row in losers]
    assert split.column("SELECT passed FROM checks WHERE name = 'no_leakage'") == [True]


def test_only_training_documents_are_contaminated(split):
    split.write("evals.txt", QUESTION)
    split.configure(selection={"decontaminate": "evals.txt"}).build("selection")
    assert split.column("SELECT split FROM dropped JOIN documents USING (id)") == ["train"]
