import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coachable import CoachableError, Schema
from tests.knowledge.examples import BREAKAWAY_SCHEMA, KEEPAWAY_SCHEMA, OBJECTS_TOML, build_mapping

STATE = np.array([[9.0, 11, 12, 13, 14, 25]])
HOLD_ENTRY = '[actions]\nhold = "dribble"\n'


def map_states(mapping, states=STATE):
    return mapping.compute_source_states(np.array(states, float)).tolist()


def test_objects_imply_features_and_actions():
    mapping = build_mapping(OBJECTS_TOML)
    assert map_states(mapping) == [[11, 12, 14, 6]]
    assert mapping.base.actions == {1: (1,), 2: (2,)}


def test_explicit_entries_override_implied_ones():
    mapping = build_mapping(
        OBJECTS_TOML
        + '[features]\n"dist(k0, k1)" = "dist(a0, goal) / 5"\n[actions]\n"pass(k2)" = []'
    )
    assert map_states(mapping) == [[5, 12, 14, 6]]
    assert mapping.base.actions == {1: (1,)}


@pytest.mark.parametrize(
    ("constant", "bounded", "unbounded"),
    [('"min"', 0, 2), ('"mid"', 15, 7), ('"MAX"', 30, 12), ('"mean"', 6, 6), ("2.5", 2.5, 2.5)],
)
def test_constants_use_observed_extremes_only_for_infinite_bounds(constant, bounded, unbounded):
    mapping = build_mapping(f'[features]\n"obs[0]" = {constant}\nwind = {constant}\n{HOLD_ENTRY}')
    assert map_states(mapping) == [[bounded, 6, 6, unbounded]]


def test_equal_feature_names_are_not_matched_without_objects():
    mapping = build_mapping('[features]\nwind = "wind"', KEEPAWAY_SCHEMA, KEEPAWAY_SCHEMA)
    assert map_states(mapping, [[1, 1, 1, 1]]) == [[6, 6, 6, 1]]
    assert mapping.find_unmatched()["source features"] == list(KEEPAWAY_SCHEMA.features[:3])


@pytest.mark.parametrize("lines", ['wind = 1\n"obs[3]" = 2', '"obs[3]" = 2\nwind = 1'])
def test_entry_by_name_overrides_entry_by_index(lines, caplog):
    assert map_states(build_mapping(f"{OBJECTS_TOML}[features]\n{lines}"))[0][3] == 1
    assert "obs[3] is wind" in caplog.text


def test_remap_inherits_features_but_not_actions():
    mapping = build_mapping(
        OBJECTS_TOML
        + '[[remap]]\nobjects = {k1 = "goal"}\nactions = {"pass(k1)" = "shoot(goal)"}\n'
        + '[[remap]]\nwhen = "timeLeft < 5"\nfeatures = {wind = 0}\nactions = {hold = 0}'
    )
    assert map_states(mapping) == [[11, 12, 14, 6], [25, 12, 14, 6], [11, 12, 14, 0]]
    assert [view.actions for view in mapping.views[1:]] == [{1: (4,)}, {0: (0,)}]
    assert mapping.compute_active_views(STATE).tolist() == [[True, True, False]]


def test_mapped_states_are_clipped_rounded_and_imputed():
    source = Schema(["door", "x", "y"], ["go"], low=0, high=[3, 5, 5], categorical=[1, 0, 0])
    target = Schema(["u"], ["go"])
    states = [[3, 1, 1], [3, 2, 2], [0, 3, 3]]
    mapping = build_mapping(
        '[features]\ndoor = "u"\nx = "1 / u"\ny = "sqrt(u)"', source, target, states
    )
    assert map_states(mapping, [[0], [-1], [0.64], [100]]) == [
        [0, 5, 0],
        [0, 0, 2],
        [1, 1.5625, 0.8],
        [3, 0.01, 5],
    ]
    assert map_states(build_mapping("", source, target, states), [[0]]) == [[3, 2, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('# wnid\n[features]\nwnid = "timeLeft"', r"map.toml:3:1: .*did you mean 'wind'"),
        ('[features]\n\nwind = "1 + timeLfet"', r"map.toml:3:13: .*did you mean 'timeLeft'"),
        ('[features]\nwind = "1 +"', r"map.toml:2:\d+: unexpected end of input"),
        ('[features]\nwind = ""', r"map.toml:2:1: the input is empty"),
        ('[features]\nwind = "dist(a0, Teammate)"', r"map.toml:2:\d+: .*not an object"),
        ('[features]\nwind = 1\n"WIND" = 2', r"map.toml:3:2: 'wind' is mapped twice"),
        ("[features]\nwind = 0,5", r"map.toml:2:9: a comma inside a number"),
        ("[features]\ndist(k0, k1) = 3", r"map.toml:2:5: .*go in quotes"),
        ('[actions]\nhold = "dribbel"', r"map.toml:2:9: .*did you mean 'dribble'"),
        ('[actions]\nhodl = [\n"dribble",\n]', r"map.toml:2:1: .*did you mean 'hold'"),
        ('[objects]\nk0 = "a9"', r"map.toml:2:7: unknown target object 'a9'"),
        ('when = "timeLeft"\n' + HOLD_ENTRY, r"map.toml:1:9: 'timeLeft' is a number"),
        (
            HOLD_ENTRY + "[[remap]]\n" + 'actions = {hold = "x"}',
            r"map.toml:4:20: unknown action 'x'",
        ),
        (
            HOLD_ENTRY + "[[remap]]\nfeatures = {wind = 1}",
            r"map.toml:3:1: this remap lists no action",
        ),
        ("[feature]\nwind = 1", r"unknown key 'feature'; did you mean 'features'"),
        ("[features]\nwind = 1", r"no action is mapped"),
        ({"features": {"wind": "tim"}}, r"the mapping: features.wind: unknown feature 'tim'"),
    ],
)
def test_errors_report_their_location(text, message):
    with pytest.raises(CoachableError, match=message):
        build_mapping(text)


def test_smart_quotes_crlf_and_letter_case_are_normalized():
    clean = '[features]\nwind = "-timeLeft"\n[[remap]]\nactions = {hold = "dribble"}'
    pasted = "[Features]\r\nWIND\u00a0=\t“−time_left”\r\n[Remap]\r\nActions = {Hold = ‘DRIBBLE’}"
    assert build_mapping(pasted).views == build_mapping(clean).views


_UNUSUAL_SCHEMA = Schema(["max", "pole angle", "if", "угол", 'a"b'], ["go on", "-1", "stop(now)"])
_EXPRESSIONS = st.sampled_from(
    ["obs[0]", "obs[1] * obs[4]", "-obs[2]", "угол", "max", "1e-9", "mean"]
)
_TABLES = st.fixed_dictionaries(
    {
        "features": st.dictionaries(st.sampled_from(_UNUSUAL_SCHEMA.features), _EXPRESSIONS),
        "actions": st.dictionaries(*[st.sampled_from(_UNUSUAL_SCHEMA.actions)] * 2, min_size=1),
    },
    optional={"when": st.sampled_from(["obs[0] > 1", "NOT obs[4] < 0 OR угол == 2"])},
)


@given(_TABLES, st.lists(_TABLES, max_size=2))
def test_mapping_round_trips_through_text(base, remaps):
    mapping = build_mapping(base | {"remap": remaps}, _UNUSUAL_SCHEMA, _UNUSUAL_SCHEMA)
    reparsed = build_mapping(mapping.text, _UNUSUAL_SCHEMA, _UNUSUAL_SCHEMA)
    states = np.arange(-5.0, 5).reshape(2, 5)
    assert map_states(reparsed, states) == map_states(mapping, states)
    for actual, expected in zip(reparsed.views, mapping.views, strict=True):
        assert (actual.when, actual.actions) == (expected.when, expected.actions)


@given(st.lists(st.sampled_from([*OBJECTS_TOML.split(), *'[]{}="\n#', "remap", "when", "actions"])))
def test_arbitrary_text_binds_or_raises_a_located_error(tokens):
    try:
        mapping = build_mapping(" ".join(tokens), KEEPAWAY_SCHEMA, BREAKAWAY_SCHEMA)
    except CoachableError as error:
        message = str(error)
    else:
        message = "map.toml" * bool(mapping.mapped_actions)
    assert message.startswith("map.toml")
