"""`language_id` and `classifier`."""

import json
import subprocess
import sys

import fasttext
import pyarrow as pa
import pytest
import torch
import transformers

from data_assets.curation.builtin.classifier import Classifier
from data_assets.curation.builtin.language import LanguageId
from data_assets.errors import UserError

SENTENCES = {
    "en": "The children walked to school together, because the weather was fine and the bus was late again.",
    "de": "Die Kinder gingen zusammen zur Schule, weil das Wetter schön war und der Bus wieder zu spät kam.",
    "he": "הילדים הלכו יחד לבית הספר, כי מזג האוויר היה נעים והאוטובוס איחר שוב.",
    "zh": "孩子們一起走路去學校，因為天氣很好，而且公車又遲到了。",
}
WORDS = SENTENCES["en"].lower().split()
TEXTS = [" ".join((WORDS * 9)[start : start + length]) for start, length in enumerate([3, 90, 0, 12, 1, 40] * 9)]
TRAIN = """import fasttext
model = fasttext.train_supervised("train.txt", thread=1, epoch=20, lr=1, dim=8, maxn=3, minn=2, bucket=500, verbose=0)
model.save_model("model.bin")
model.quantize(qnorm=True, cutoff=300)
model.save_model("model.ftz")
"""


def test_cld2_gives_iso_codes_whatever_else_the_text_holds():
    identify = LanguageId()
    for code, text in SENTENCES.items():
        for each in (text, f"a < {text} \x00\x0b\x1b\x7f\x85\ufdd0\uffff\U0010fffe"):
            assert identify(each)["code"] == code
            assert 0.9 < identify(each)["score"] <= 1
    assert identify("") == identify("12 34") == {"code": "und", "score": 0}
    mixed = identify(" ".join([SENTENCES["en"]] * 3 + [SENTENCES["de"]]))
    assert mixed == {"code": "en", "score": pytest.approx(0.75, abs=0.1)}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fasttext")
    (folder / "train.txt").write_text("".join(f"__label__{c}_Latn {SENTENCES[c]}\n" for c in ("en", "de")) * 50)
    subprocess.run([sys.executable, "-c", TRAIN], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", ["model.bin", "model.ftz", ""])
def test_fasttext_models_give_the_librarys_scores(trained, name):
    _, (score,) = fasttext.load_model(str(trained / (name or "model.bin"))).predict(SENTENCES["de"])
    model, text, score = str(trained / name), SENTENCES["de"].replace(", ", ",\n"), pytest.approx(score, abs=1e-4)
    assert LanguageId(model)(text) == {"code": "de", "score": score}
    assert Classifier(model)(pa.array([text])).to_pylist() == [{"label": "de_Latn", "score": score}]


@pytest.mark.parametrize("name", ["model.bin", "model.ftz"])
def test_a_cut_fasttext_file_is_refused(trained, tmp_path, name):
    data = (trained / name).read_bytes()
    for size in [*range(0, len(data), 101), len(data) - 1]:
        (tmp_path / name).write_bytes(data[:size])
        with pytest.raises(UserError, match="not a whole fastText"):
            LanguageId(str(tmp_path / name))


def save(folder, kind=transformers.BertForSequenceClassification, **keys):
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(WORDS))])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=40, max_position_embeddings=64, initializer_range=0.5, **sizes, **keys)
    kind(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    "keys", [{"num_labels": 3}, {"num_labels": 1}, {"num_labels": 3, "problem_type": "multi_label_classification"}]
)
def test_batches_give_what_the_pipeline_gives_one_by_one(tmp_path, keys):
    classify, is_regression = Classifier(save(tmp_path, **keys)), keys["num_labels"] == 1
    pipeline = transformers.pipeline("text-classification", str(tmp_path), device="cpu")
    expected = pipeline(TEXTS, truncation=True, max_length=64, function_to_apply="none" if is_regression else None)
    found = classify(pa.array(TEXTS, pa.large_string()))
    assert found.field("score").to_pylist() == pytest.approx([row["score"] for row in expected], abs=1e-4)
    assert found.field("label").to_pylist() == [None if is_regression else row["label"] for row in expected]
    assert classify(pa.array([], pa.string())).type == found.type


def test_a_model_that_would_give_random_scores_is_refused(tmp_path):
    with pytest.raises(UserError, match="not a trained text classifier"):
        Classifier(save(tmp_path, transformers.BertModel))
    save(tmp_path)
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UserError, match="tokenizer"):
        Classifier(str(tmp_path))


def test_a_models_code_is_not_run(tmp_path):
    class Code:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    save(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save({"weight": Code()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="code among its weights"):
        Classifier(str(tmp_path))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(UserError, match="custom code"):
        Classifier(str(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_model_from_the_hub():
    classify = Classifier("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "main")
    found = classify(pa.array(["A dull and awful film. " * 500, "A wonderful film."]))
    assert found.field("label").to_pylist() == ["NEGATIVE", "POSITIVE"]
