import numpy as np
import pytest

from coachable.knowledge.mapping.advice import translate_advice
from coachable.knowledge.mapping.binding import bind_mapping
from coachable.knowledge.mapping.file import MappingFile
from coachable.knowledge.mapping.statistics import FeatureStatistics
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema

SOURCE = Schema(["queue(Server)", "hour", "price"], ["send(Server)", "drop"], {"Server": 2})
TARGET = Schema(["jobs(Worker)", "minute", "load"], ["assign(Worker)"], {"Worker": 3})
FEATURES = {"queue(s0)": "jobs(w0)", "queue(s1)": "jobs(w1)", "hour": "floor(minute / 60)"}
ACTIONS = {"send(s0)": "assign(w0)", "send(s1)": "assign(w1)"}


def translate_text(text, actions=ACTIONS, features=FEATURES):
    statistics = FeatureStatistics.from_states(SOURCE, np.eye(4))
    file = MappingFile.load({"features": features, "actions": actions})
    advice, omissions = translate_advice(
        parse_advice(text), bind_mapping(file, SOURCE, statistics, TARGET)
    )
    Guide(TARGET, [parse_advice(str(advice))])
    return str(advice), omissions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "IF hour IN (7, 8) THEN PREFER send(Server) MINIMIZING log(queue(Server))",
            "IF floor(minute / 60) IN (7, 8) THEN "
            "PREFER assign(Worker) MINIMIZING log(jobs(Worker))",
        ),
        (
            "LET load = sum(queue(Server) FOR Server WHERE Server != s0)\n"
            "IF load > 9 THEN FORBID send(s1)",
            "LET load_2 = sum(jobs(Worker) FOR Worker WHERE Worker != w0)\n"
            "IF load_2 > 9 THEN FORBID assign(w1)",
        ),
        (
            "IF queue(s0) > 9 THEN PREFER drop ELSE AVOID send(s1)",
            "IF NOT jobs(w0) > 9 THEN AVOID assign(w1)",
        ),
        (
            "IF queue(s0) > 9 THEN PREFER drop ELSE FORBID send(s1)",
            "IF if(jobs(w0) > 9, 1, 0) == 0 THEN FORBID assign(w1)",
        ),
    ],
)
def test_rule_is_translated_for_any_number_of_objects(text, expected):
    assert translate_text(text) == (expected, [])


def test_action_numbers_follow_a_linear_mapping():
    text, _ = translate_text("ALWAYS FORBID action > queue(s0)", {"0": "2", "1": "1"})
    assert text == "ALWAYS FORBID action < -1 * jobs(w0) + 2"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("IF price > 1 THEN FORBID send(s0)", "'price' is unmapped"),
        ("IF NOT queue(Server) > 9 THEN PREFER drop ELSE FORBID send(Server)", "earlier branch"),
    ],
)
def test_untranslatable_rule_is_reported(text, reason):
    translated, (omission,) = translate_text(text)
    assert not translated
    assert reason in omission


def test_variable_is_kept_only_if_the_mapping_treats_its_objects_alike():
    rule, halves = (
        "IF queue(Server) > 5 THEN FORBID send(Server)",
        {f"queue(s{i})": f"jobs(w{i}) / 2" for i in (0, 1)},
    )
    assert translate_text(rule, features=halves) == (
        "IF jobs(Worker) / 2 > 5 THEN FORBID assign(Worker)",
        [],
    )
    text, (omission,) = translate_text(rule, features=halves | {"queue(s1)": "jobs(w1)"})
    assert not text
    assert "is mapped differently" in omission
