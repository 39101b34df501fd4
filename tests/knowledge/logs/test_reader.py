import csv
import io
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coachable import CoachableError, Schema
from coachable.knowledge.logs.reader import read_log

SCHEMA = Schema(["poleAngle", "dist(a0, a1)"], ["push(left)", "pass(a0, a1)"], first_action=1)
STATES, ACTIONS = [[-0.5, 1200.25], [0.125, 3]], [0, 1]
HEADER = "obs[0],obs[1],action\n"
REWARD_HEADER = "obs[0],obs[1],action,reward\n"


def list_states(log):
    return log.get_states(np.arange(len(log.actions))).tolist()


@pytest.fixture(scope="module")
def parse_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log.csv"

    def write_and_read(text, schema=SCHEMA, **options):
        path.write_bytes(text.encode())
        return read_log(path, schema, **options)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "-0.5,1200.25,1\n0.125,3,2",
        "\ufeffOBS[0];Obs_1;Action\r\n-0,5;1.200,25;1\r\n0,125;3;2,0\r\n",
        "sep=;\nMy log, of actions\n\n;;\nPole angle;dist(a0,a1);action\n"
        "−0,5;1 200,25;PUSH(Left)\n;;\n0,125;3;2",
        "poleAngle,dist(a0, a1),action\n-5e-1,1200.25,push(left)\n.125,3.,pass(a0, a1)",
        'action,note,"dist(a0, a1)",poleAngle,\n1,"a, b","1200,25","-0,5",\n2,,3,"0,125",',
        "time\tobs0\tobs1\taction\n7\t-0.5\t1,200.25\t1.0\n8\t0.125\t3\t2.0",
        "# obs[0] obs[1] action\n-0.5 1200.25 1.000e+00\n0.125 3 2",
        HEADER + "-0.5,1200.25,1\n# another day\n" + HEADER + "0.125,3,2",
        "# obs0 obs1 action\n-0.5 1200.25 1 \n# obs0 obs1 action\n0.125 3 2",
        REWARD_HEADER + "-0.5,1200.25,1,0,\n0.125,3,2,0,",
        "obs0,obs1,action,\n-0.5,1200.25,1\n0.125,3,2,,",
        'note,obs0,obs1,action\n"a\n0,0,0,1" ,-0.5 , "1200.25" ,1\n# 2,0.125,3,2',
        "before,obs0,obs1,action,after\n:(,-0.5,1200.25,1,:)\n[see,0.125,3,2,(1 of 2",
        "info,obs0,obs1,action\n[1,2],-0.5,1200.25,1\n{'a': [1, 2], 'b': 1},0.125,3,2",
        HEADER + "np.float32(-0.5),tensor(1200.25),array([1])\n[0.125],np.int64(3),[2.]",
        HEADER + "-0.5,1200.25,['push(left)']\n0.125,3,tensor([[2]], device='cuda:0')",
        "state,obs0,obs1,action\nrunning,-0.5,1200.25,1\ndone,0.125,3,2",
        "obs,action\n[-5.00000e-01\n  1.20025e+03],[1]\n[0.125 3.   ],[2]",
        "obs,action\narray([-0.5, 1200.25],\n      dtype=float32),1\n[0.125 3],2",
        "action obs\n1 [ -0.5\n 1200.25]\n2 (0.125, 3)",
        "obs;action\n-0.5 1200.25;1\n[[0.125]\n [3.   ]];2",
        "obs,action\ntensor([-0.5, 1200.25], grad_fn=<AddBackward0>),1\n[np.float32(0.125), 3],2",
        "next obs, obs, action\n[9 9], [-0.5 1200.25], 1\n[9 9], [0.125 3], 2",
        "state',state,action\n[9 9],[-0.5 1200.25],1\n[9 9],[0.125 3],2",
        'obs;action\n{"dist(a0, a1)": 1200.25, "poleAngle": -0.5};1\n[0.125, 3];2',
    ],
)
def test_csv_dialects_parse_to_the_same_log(parse_log, text):
    log = parse_log(text)
    assert (list_states(log), log.actions.tolist()) == (STATES, ACTIONS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header found"),
        ("1,2,1\n", "no header found"),
        (HEADER, "no row follows"),
        ("obs[0],obs[1]\n1,2", "row 1: no column is named 'action'"),
        ("p,q,action\n1,2,1", "row 1: no column is named after a feature"),
        ("obs[0],poleAngle,action\n1,2,1", "duplicate columns for 'poleAngle'"),
        ("obs1,obs2,action\n1,2,1", "numbered 1 to 2"),
        (HEADER + "1,2,1\n\n0,5,1,5,1", "row 4 has 5 cells.*decimal commas"),
        (HEADER + "1,2", "row 2 has 2 cells"),
        (HEADER + "1,,1", r"row 2, column 'obs\[1\]': an empty cell"),
        (HEADER + "1,nan,1", "row 2.*'nan' is not a finite number"),
        (HEADER + "1,1e999,1", "row 2.*not a finite number"),
        (HEADER + "1,2,0", "row 2: unknown action 0"),
        (HEADER + "1,2,psuh(left)", r"did you mean 'push\(left\)'"),
        (HEADER + "1,2,", "row 2: missing action"),
        ("obs[0];obs[1];action\n0,5;1,5;1\n0.5;1;1", "row 3.*'0.5' does not have the decimal mark"),
        ("obs[0];obs[1];action\n1;1,234;1", "row 2.*may be 1234 or 1.234"),
        (REWARD_HEADER + "1.5,1,1\n" + "1.5,2,1,1\n" * 2, "row 2 has 3 cells, expected 4"),
        (REWARD_HEADER + "1.5,2,1,1,\n" * 2 + "1.5,1,1,", "row 4 has 4 cells, expected 5"),
        (REWARD_HEADER + "1.5,2,1,\n" * 2 + "1,5,2,1,", "row 4 has 5 cells, expected 4"),
        (REWARD_HEADER + "1,5,2,1,\n" * 3, "row 2 has 5 cells, expected 4"),
        ("info,t," + HEADER + "[1,2],7,2,1", "row 2 has 4 cells, expected 5"),
        (HEADER + "7,1,2,1\n3,1,2,1\n5,1,2,1", "row 2 has 4 cells.*index"),
        (HEADER + "0,1,5,1\n1,1,5,1\n2,1,5,1", "row 2 has 4 cells.*decimal commas"),
        ("step," + HEADER + "0,1,5,2,1\n1,1,5,2,1\n2,1,5,2,1", "row 2 has 5 cells"),
        ("obs0 obs1 action reward\n1 2 1 1 \n1  1 1 ", "row 3 has 3 cells, expected 4"),
        (" obs0 obs1 action note\n0 1 2 1 \n1 1 2 1 \n2 1 2 1 ", "row 2 has 4 cells, expected 5"),
        (REWARD_HEADER + '1,2,1,"a\n1,2,1,b\n', "row 2.*unclosed quote"),
        (REWARD_HEADER + '1,2,1,"a\n1,2,1,"b\n', "row 2.*unclosed quote"),
        (REWARD_HEADER + '1,2,1,"a\nb"\n1,2', "row 4 has 2 cells"),
        ("obs0,obs1,action,action\n1,2,1,2", "duplicate columns for 'action'"),
        ("obs,obs,action\n[1 2],[1 2],1", "duplicate columns for 'poleAngle'"),
        ("next_obs,action\n[1 2],1", "no column is named after a feature"),
        ("obs',obs+1,obs_0_1,action\n[1 2],1,1,1", "no column is named after a feature"),
        ("obs,action\n[1\n 2],1\n[1 2 3],1", "row 4, column 'obs'.*3 elements, expected 2"),
        ("obs,action\n[1 ... 2],1", r"row 2.*replaced by '\.\.\.'"),
        ("obs,action\n[1 nan],1", "row 2.*not an array of finite numbers"),
        ("obs;action\n[1,,2];1", "row 2.*not an array"),
        ("obs;action\n[0,5 1,5];1", "row 2.*not an array"),
        ("action,obs\n1,[1 2.2", "row 2.*not an array"),
        ("obs;action\n{'poleAngle': 1};1", r"has poleAngle, expected poleAngle; dist"),
        (HEADER + "(1),2,1", "row 2.*not a finite number"),
        (HEADER + "1,2,[1", "row 2: unknown action"),
        (HEADER + "1,2,[1 0]", "row 2: unknown action"),
    ],
)
def test_invalid_logs_report_the_row_and_reason(parse_log, text, message):
    with pytest.raises(CoachableError, match=message):
        parse_log(text)


def test_decimal_option_resolves_an_ambiguous_mark(parse_log):
    text = "obs[0];obs[1];action\n1;1,234;1"
    assert [parse_log(text, decimal=mark).values[0, 1] for mark in ".,"] == [1234, 1.234]


def test_unused_columns_and_missing_features_are_reported(parse_log):
    notes = parse_log("poleAngel,obs[1],action\n1,2,1").notes
    assert notes == ["Columns not used: poleAngel", "Features with no column: poleAngle"]


def test_values_keep_float64_precision(parse_log):
    log = parse_log(HEADER + "1,0.5,1\n16777217,0.1,1\n1e300,2,1")
    assert list_states(log) == [[1, 0.5], [16777217, 0.1], [1e300, 2]]


def test_dict_observations_are_matched_by_key(parse_log):
    schema = Schema(["agent[0]", "agent[1]", "fuel"], ["0", "1"])
    cell = {"fuel": np.float32(3), "agent": np.array([1, 2], np.int8)}
    for text in (f"obs,action\n{cell},1", "fuel,agent,action\n3,[1 2],1"):
        assert list_states(parse_log(text, schema)) == [[1, 2, 3]]


def test_feature_names_take_precedence_over_indices(parse_log):
    schema = Schema(["fuel", "state[0]", "state[1]"], ["0", "1"])
    for text in ("state_0,state_1,action\n1,2,1", "state,action\n[1 2],1"):
        assert list_states(parse_log(text, schema)) == [[0, 1, 2]]


@pytest.mark.parametrize("cell", ["3", "3,0", "[3]", "(3,)", "np.int64(3)"])
def test_observation_column_of_a_single_feature(parse_log, cell):
    log = parse_log(f"state;action\n{cell};1", Schema(["obs[0]"], ["0", "1"]))
    assert list_states(log) == [[3]]


def test_cell_may_exceed_the_default_csv_field_limit(parse_log):
    state = np.random.default_rng(0).normal(size=4096) * 1e-9
    schema, limit = Schema([f"x{i}" for i in range(4096)], ["0"]), csv.field_size_limit()
    assert list_states(parse_log(f'obs,action\n"{list(state)}",0', schema)) == [state.tolist()]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("x7", "0.1234567890"),
        (",".join(f"x{i}" for i in range(200)), ",".join("1" * 200)),
        ("obs", str([0.5] * 200)),
    ],
    ids=["narrow", "wide", "one cell"],
)
def test_peak_memory_is_a_few_times_the_file_size(tmp_path, header, row):
    schema = Schema([f"x{i}" for i in range(200)], ["0", "1"])
    path = tmp_path / "log.csv"
    size = path.write_text(f"{header},action\n" + f"{row},1\n" * (200_000 // len(row)))
    tracemalloc.start()
    try:
        read_log(path, schema)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6 * size


ARRAY_FORMATTERS = [
    str,
    repr,
    lambda state: repr(state.astype(np.float32)),
    lambda state: np.array2string(state, max_line_width=20),
    lambda state: str(state[None]),
    lambda state: str(list(state)),
    lambda state: str(tuple(state.tolist())),
    lambda state: json.dumps(state.tolist(), separators=(",", ":")),
    lambda state: f"tensor({state.tolist()}, dtype=torch.float64)",
]
NOTES = ["ok", "a, b; c", 'say "hi"', "two\nlines", ":(", "[1, 2]"]
ACTION_FORMATS = ["{}", "{}.0", "[{}]", "array([{}])", "tensor({})", "np.int64({})", "move(a, b{})"]


@st.composite
def draw_logs(draw):
    """Return a log's rows of cells and CSV options, and the states and actions that it holds."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    # Multiples of 1/4 are exact in every printed form.
    states = rng.integers(-4000, 4000, (6, draw(st.integers(1, 12)))) / 4
    actions = rng.integers(3, size=len(states))
    delimiter = draw(st.sampled_from(",;\t| "))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, None]))
    columns = {"action": list(map(draw(st.sampled_from(ACTION_FORMATS)).format, actions))}
    if formatter := draw(st.none() | st.sampled_from(ARRAY_FORMATTERS)):
        columns |= {"obs": list(map(formatter, states)), "next_obs": list(map(formatter, -states))}
    else:
        mark = draw(st.sampled_from("." if (delimiter, quoting) == (",", None) else ".,"))
        for index, values in enumerate(states.T):
            title = draw(st.sampled_from(["x{}", "obs[{}]", "Obs_{}"])).format(index)
            columns[title] = [str(value).replace(".", mark) for value in values]
    columns["reward"] = ["1"] * len(states)
    if quoting is not None:
        columns["note"] = draw(st.lists(st.sampled_from(NOTES), min_size=6, max_size=6))
    titles = draw(st.permutations(list(columns)))
    rows = [titles, *map(list, zip(*map(columns.get, titles), strict=True))]
    index_titles = [["index"], [""], []] if titles[0] in ("action", "obs", "x0") else [["index"]]
    if draw(st.booleans()):
        rows[0] = draw(st.sampled_from(index_titles)) + titles
        rows[1:] = [[str(index), *row] for index, row in enumerate(rows[1:])]
    return rows, (delimiter, quoting, draw(st.sampled_from(["\n", "\r\n"]))), states, actions


def format_csv(rows, delimiter, quoting, newline):
    if quoting is None:
        return newline.join(map(delimiter.join, rows))
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=newline).writerows(rows)
    return file.getvalue()


def build_schema(feature_count):
    return Schema([f"x{i}" for i in range(feature_count)], [f"move(a, b{i})" for i in range(3)])


@settings(max_examples=150, derandomize=True)
@given(draw_logs())
def test_random_forms_round_trip(parse_log, example):
    rows, dialect, states, actions = example
    log = parse_log(format_csv(rows, *dialect), build_schema(states.shape[1]))
    assert (list_states(log), log.actions.tolist()) == (states.tolist(), actions.tolist())


@settings(max_examples=100, derandomize=True)
@given(draw_logs(), st.data())
def test_missing_or_extra_cell_is_an_error(parse_log, example, data):
    rows, dialect, states, _ = example
    row = rows[data.draw(st.integers(1, len(states)))]
    column = data.draw(st.integers(0, len(row) - 1))
    row[column : column + 1] = data.draw(st.sampled_from([[], ["1", row[column]]]))
    with pytest.raises(CoachableError, match=r"row \d+"):
        parse_log(format_csv(rows, *dialect), build_schema(states.shape[1]))


@given(st.text('012,;."\n\r -e(\t)[]{}#\0', max_size=30))
def test_arbitrary_rows_parse_or_raise_coachable_error(parse_log, body):
    try:
        log = parse_log(HEADER + "1,2,1\n" + body)
    except CoachableError:
        return
    assert np.isfinite(log.values).all()
    assert list_states(log)[0] == [1, 2]
