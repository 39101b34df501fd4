import base64
import zlib
from pathlib import Path

import numpy as np
import pytest

from coachable import Agent, CoachableError, Schema, transfer
from coachable.knowledge import document
from coachable.knowledge.document import Document
from coachable.knowledge.reading import parse_knowledge, read_knowledge
from tests.knowledge.examples import MIRROR_MAPPING, sample_states, train_agent
from tests.toys import GOOD_ADVICE, Signpost

SAMPLES = Path(__file__).with_name("samples")


@pytest.fixture(scope="module")
def text():
    return transfer(train_agent(), Signpost, "model", MIRROR_MAPPING).text


def compute_fired(text):
    guide = Agent(Signpost, start_from=parse_knowledge(text, "k"), learner="svr-2008").guide
    return guide.compute_fired(sample_states())


def replace_model_entry(text, key, value):
    original = Document.parse(text, "k")
    with original.open_data() as data:
        data["model"][key] = value
    sections = {title: original.sections[title] for title in ("rules", "mapping")}
    return Document.compose("model", [], sections, data).text


@pytest.mark.parametrize("name", ["model", "value"])
def test_format_1_files_load(name):
    agent = Agent(Signpost, start_from=SAMPLES / f"{name}.knowledge", learner="svr-2008")
    assert agent.predict([[-0.7, 0.1], [0.7, 0.1]])[0].tolist() == [0, 1]


def test_plain_advice_parses_as_knowledge():
    np.testing.assert_array_equal(compute_fired(GOOD_ADVICE)[:, 0], sample_states()[:, 0] > 0)


def test_byte_order_mark_and_crlf_are_accepted(text, tmp_path):
    path = tmp_path / "k.txt"
    path.write_bytes(("# A comment\n" + text).replace("\n", " \r\n").encode("utf-8-sig"))
    np.testing.assert_array_equal(compute_fired(read_knowledge(path).text), compute_fired(text))


def test_edits_to_rules_and_mapping_take_effect(text):
    assert compute_fired(text).any(axis=1).mean() > 0.8
    assert not compute_fired(text.replace("LET delta = ", "LET delta = 100 + ")).any()
    assert len(np.unique(compute_fired(text.replace('"-obs[0]"', '"max"'))[:, 0])) == 1


@pytest.mark.parametrize(("old", "new"), [("THEN", "THN"), ('"-obs[0]"', '"-obs[7]"')])
def test_errors_in_sections_report_file_line_numbers(text, old, new):
    line_number = text[: text.index(old)].count("\n") + 1
    with pytest.raises(CoachableError, match=f"^k:{line_number}:"):
        compute_fired(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text.replace("format 1", "format 2"), "upgrade coachable"),
        (lambda text: text.replace("model knowledge", "os knowledge"), "unknown method 'os'"),
        (lambda text: text.replace("%% coachable", "%%"), "expected a header"),
        (lambda text: text.replace("%% rules", "%% rule"), "did you mean 'rules'"),
        (lambda text: text.replace("%% rules", ""), "expected a %% section title"),
        (lambda text: text + "%% rules", "duplicate section"),
        (lambda text: text[: text.index("%% data")], "truncated"),
        (lambda text: text[:-200], "corrupt"),
        (lambda text: text[:-200] + "AAAA" + text[-196:], "corrupt"),
    ],
)
def test_malformed_files_are_rejected(text, corrupt_text, message):
    with pytest.raises(CoachableError, match=message):
        parse_knowledge(corrupt_text(text))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("learner_spec", {"name": "this"}, "unknown learner 'this'"), ("learner", {}, "corrupt")],
)
def test_stored_data_cannot_import_arbitrary_modules(text, key, value, message):
    with pytest.raises(CoachableError, match=message):
        parse_knowledge(replace_model_entry(text, key, value))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "model.advice.function is missing"),
        ({"function": "f"}, "model.advice.surrogate is missing"),
        ({"text": GOOD_ADVICE, "weight": 1}, "model.advice.weight is unknown"),
        ({"function": "f", "surrogate": {}, "weight": 1}, "model.advice.weight is unknown"),
    ],
)
def test_advice_entry_with_missing_or_unknown_key_is_corrupt(text, entry, message):
    with pytest.raises(CoachableError, match=f"corrupt: the key {message}"):
        parse_knowledge(replace_model_entry(text, "advice", [entry]))


def test_decompression_stops_at_the_size_limit(text, monkeypatch):
    monkeypatch.setattr(document, "MAX_KNOWLEDGE_BYTES", 10_000)
    encoded = base64.b64encode(zlib.compress(bytes(1_000_000))).decode()
    with pytest.raises(CoachableError, match="over the limit"):
        parse_knowledge(text[: text.index("%% data")] + f"%% data\n{encoded}")


@pytest.mark.parametrize(
    ("schema", "incompatible_names"),
    [
        (Schema(["x", "y"], ["0", "1"]), r"obs\[0\]; obs\[1\]$"),
        (Schema(["obs[0]", "obs[1]", "obs[2]"], ["0", "1"]), r"obs\[2\]$"),
        (Schema(["obs[0]", "obs[1]"], ["1", "2"], first_action=1), "0; 2$"),
    ],
)
def test_positional_names_are_incompatible_with_other_shapes(text, schema, incompatible_names):
    with pytest.raises(
        CoachableError, match=f"are incompatible with this task: {incompatible_names}"
    ):
        parse_knowledge(text).bind(schema)


def test_too_many_sections_are_rejected():
    sections = "".join(f"%% node n{index}\n" for index in range(20_000))
    with pytest.raises(CoachableError, match="too many sections"):
        parse_knowledge(f"%% coachable macro knowledge, format 1\n{sections}")
