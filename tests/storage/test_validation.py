import copy
import functools
import io
import operator
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coachable import Agent, CoachableError, explain, parse_advice
from coachable.cli import main
from coachable.knowledge.document import DATA_SECTION, Document
from coachable.knowledge.reading import parse_knowledge
from coachable.learning.svr.learner import SvrLearner
from coachable.storage.archive import load_archive, read_archive, save_archive, write_archive
from coachable.storage.validation import CorruptStateError
from tests.toys import GOOD_ADVICE, Signpost

SAMPLES = Path(__file__).parents[1] / "formats" / "version-1"
FAST_SETTINGS = {
    "default": {"effort": 0.05, "memory": 1000},
    "svr-2008": {"batch_games": 4, "tiles": 8},
}
RUNS = [("Signpost-v0", "default"), ("FrozenLake-v1", "default"), ("Signpost-v0", "svr-2008")]
DELETED = object()


def round_trip_snapshot(agent):
    file = io.BytesIO()
    write_archive(file, "run", agent.snapshot())
    return read_archive(file, "run", name="model.zip")


@functools.cache
def build_trained_snapshot(task, learner):
    """Stop after some updates, inside a batch."""
    agent = Agent(
        task, parse_advice(GOOD_ADVICE), None, learner, 0, settings=FAST_SETTINGS[learner]
    )
    agent.learn(steps=53)
    return round_trip_snapshot(agent)


def iterate_entries(value, path=()):
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key), child
            yield from iterate_entries(child, (*path, key))


def list_invalid_values(value):
    """Return values of another type or shape than `value`."""
    if not isinstance(value, np.ndarray):
        return [np.zeros(3), 3 if isinstance(value, str | dict | list) else "x"]
    wider = np.zeros((*value.shape[:-1], value.shape[-1] + 1), value.dtype)
    return [None, 3, value[None], wider, value.astype("U1"), value.astype(np.float16)]


def edit_snapshot(snapshot, path, value):
    snapshot = copy.deepcopy(snapshot)
    parent = functools.reduce(operator.getitem, path[:-1], snapshot)
    if value is DELETED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return snapshot


def build_edit_strategy(snapshot):
    changes = [
        (path, change)
        for path, value in iterate_entries(snapshot)
        if "settings" not in path
        for change in [DELETED, None, *list_invalid_values(value)]
    ]
    return st.randoms(use_true_random=True).map(lambda rng: rng.choice(changes))


def capture_error(call):
    try:
        call()
    except CoachableError as error:
        return str(error)
    return None


@pytest.mark.parametrize("run", RUNS)
@settings(max_examples=60)
@given(data=st.data())
def test_edited_run_is_rejected_on_load_or_works(run, data):
    snapshot = edit_snapshot(
        build_trained_snapshot(*run), *data.draw(build_edit_strategy(build_trained_snapshot(*run)))
    )
    if message := capture_error(lambda: Agent.restore(snapshot, run[0])):
        assert "corrupt" in message
        return
    agent = Agent.restore(snapshot, run[0])
    explain(agent, induce=False)
    agent.learn(steps=25)
    assert Agent.restore(round_trip_snapshot(agent)).episode_log.total_steps == 53 + 25


@pytest.mark.parametrize("run", RUNS)
def test_array_with_an_extra_dimension_is_rejected(run):
    snapshot = build_trained_snapshot(*run)
    for path, value in iterate_entries(snapshot["loop"]):
        if isinstance(value, np.ndarray):
            with pytest.raises(CorruptStateError):
                Agent.restore(edit_snapshot(snapshot, ("loop", *path), value[..., None]))


@pytest.mark.parametrize("method", ["model", "value", "mln"])
@given(data=st.data())
def test_edited_knowledge_is_rejected_or_works(method, data):
    document = Document.parse((SAMPLES / f"{method}.knowledge").read_text(), "k")
    sections = {title: text for title, text in document.sections.items() if title != DATA_SECTION}
    snapshot = edit_snapshot(
        document.decode_data(), *data.draw(build_edit_strategy(document.decode_data()))
    )
    text = Document.compose(method, [], sections, snapshot).text
    message = capture_error(
        lambda: Agent(Signpost, None, parse_knowledge(text, "k"), "svr-2008", 0).learn(steps=3)
    )
    assert message is None or message.startswith("k")


@pytest.mark.parametrize(
    ("learner", "path", "change"),
    [
        ("default", ("loop", "batch", "actions"), lambda actions: actions + 2),
        ("default", ("loop", "learner", "replay_buffer", "actions"), lambda actions: actions - 1),
        ("default", ("rule_usage", "period"), lambda _: 0),
        ("default", ("task", "codec", "parts", 0, 1), lambda _: [1]),
        ("default", ("task", "name"), lambda _: "CartPole-v1"),
        ("svr-2008", ("loop", "learner", "examples", "actions"), lambda actions: actions + 1),
        ("svr-2008", ("loop", "learner", "model", "coder", "tiles"), lambda tiles: tiles + 1),
        ("svr-2008", ("loop", "learner", "model", "weights"), lambda weights: weights * np.nan),
    ],
)
def test_inconsistent_values_are_rejected(learner, path, change):
    snapshot = build_trained_snapshot("Signpost-v0", learner)
    snapshot = edit_snapshot(
        snapshot, path, change(functools.reduce(operator.getitem, path, snapshot))
    )
    with pytest.raises(CoachableError, match="corrupt"):
        Agent.restore(snapshot).learn(steps=25)


@pytest.mark.parametrize("learner", FAST_SETTINGS)
@pytest.mark.parametrize("method", [None, "model", "value", "macro", "mln"])
def test_valid_run_round_trips_at_any_step(learner, method):
    knowledge = method and SAMPLES / f"{method}.knowledge"
    agent = Agent(Signpost, None, knowledge, learner, 0, settings=FAST_SETTINGS[learner])
    advise = functools.partial(agent.advise, parse_advice(GOOD_ADVICE))
    for change in (lambda: None, advise, agent.withdraw):
        change()
        for steps in (0, 3, 37):
            agent.learn(steps=steps)
            np.testing.assert_equal(
                round_trip_snapshot(Agent.restore(round_trip_snapshot(agent))),
                round_trip_snapshot(agent),
            )


@pytest.mark.parametrize("run", RUNS)
def test_every_missing_or_unknown_key_is_an_error(run):
    snapshot = build_trained_snapshot(*run)
    for path, value in [((), snapshot), *iterate_entries(snapshot)]:
        if isinstance(value, dict) and path[-1:] not in (("options",), ("types",)):
            for key, new_value in [("unknown", 1), *((key, DELETED) for key in value)]:
                with pytest.raises(CorruptStateError):
                    Agent.restore(edit_snapshot(snapshot, (*path, key), new_value))


@pytest.mark.parametrize("path", [("budget",), ("advice",), ("loop", "episode_log", "steps")])
def test_command_names_the_corrupt_file(path, tmp_path, capsys):
    save_archive(
        tmp_path / "model.zip", "run", edit_snapshot(build_trained_snapshot(*RUNS[0]), path, 3)
    )
    with pytest.raises(SystemExit, match="2"):
        main(["train", "Signpost-v0", "--resume", "--out", str(tmp_path)])
    assert "model.zip is corrupt" in " ".join(capsys.readouterr().err.split())


def test_other_exceptions_are_not_reported_as_corruption(monkeypatch):
    with pytest.raises(KeyError):
        Agent.load(SAMPLES / "svr", task=lambda: {}["a bug in user code"])
    agent = Agent.restore(load_archive(SAMPLES / "svr" / "model.zip", "run"))
    monkeypatch.setattr(SvrLearner, "update", lambda *_: [][0])
    with pytest.raises(IndexError):
        agent.learn(episodes=100)
