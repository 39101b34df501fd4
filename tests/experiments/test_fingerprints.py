import os
import pickle
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

from coachable import CoachableError
from coachable.experiments.fingerprints import compute_fingerprint
from coachable.experiments.serialization import serialize_value

SCRIPT = """
import abc, dataclasses, enum, functools, re, typing
from random import choice
import gymnasium, numba, numpy as np

LIMIT = 3
NAMES = {"north", "south", "east", "west"}
WEIGHTS = np.arange(4.0)
PATTERN = re.compile("a+")
SPACE = gymnasium.spaces.Discrete(90)
SPACE.sample()

class Color(enum.Enum):
    RED = 1
    GREEN = 2

class Point(typing.NamedTuple):
    x: int = 10

class Base[T](abc.ABC):
    @property
    def offset(self): return 20

@dataclasses.dataclass
class Policy(Base):
    gain: float = 0.5
    def act(self, value): return self.gain * value + self.offset

@numba.njit
def kernel(value): return value + 30

@functools.cache
def countdown(count): return count and countdown(count - 1) + LIMIT

def build_advice(bias):
    policy, colors = Policy(gain=0.25), set(Color)
    def advise(obs, scale=40, *, shift=50):
        if obs in {"up", "down", "left", "right"} or obs in NAMES | colors:
            return sum(weight * WEIGHTS[0] for weight in obs) + Point().x + choice([SPACE.n])
        return policy.act(bias) + kernel(scale) + countdown(shift) + bool(PATTERN.match(obs))
    return advise

def unused(): return 60

advice = functools.partial(build_advice(70), scale=80)
"""


def fingerprint_script(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return compute_fingerprint(namespace["advice"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("self.gain * value", "self.gain / value", id="method code"),
        pytest.param('"left"', '"back"', id="set constant"),
        pytest.param("scale=40", "scale=41", id="default"),
        pytest.param("shift=50", "shift=51", id="keyword default"),
        pytest.param("advice(70)", "advice(71)", id="closure value"),
        pytest.param("LIMIT = 3", "LIMIT = 3.0", id="global of recursive helper"),
        pytest.param("arange(4.0)", "arange(5.0)", id="global in nested code"),
        pytest.param('"north"', '"up"', id="global set"),
        pytest.param('"a+"', '"b+"', id="regular expression"),
        pytest.param("scale=80", "scale=81", id="partial argument"),
        pytest.param("gain=0.25", "gain=0.75", id="instance state"),
        pytest.param("return 20", "return 21", id="inherited property"),
        pytest.param("GREEN = 2", "GREEN = 3", id="enum value"),
        pytest.param("int = 10", "int = 11", id="named tuple default"),
        pytest.param("Discrete(90)", "Discrete(91)", id="space"),
        pytest.param("value + 30", "value + 31", id="numba function"),
    ],
)
def test_fingerprint_changes_with_behavior(old, new):
    assert fingerprint_script(SCRIPT.replace(old, new)) != fingerprint_script(SCRIPT)


def test_fingerprint_ignores_line_numbers_and_unused_definitions():
    edited = "\n# A comment.\n" + SCRIPT.replace("return 60", "return 61")
    assert fingerprint_script(edited) == fingerprint_script(SCRIPT)


def test_fingerprint_is_independent_of_process_and_hash_seed():
    script = f"""{SCRIPT}
from coachable.experiments.fingerprints import compute_fingerprint
from coachable.experiments.specs import TaskSpec
print(compute_fingerprint(advice), TaskSpec.from_task("breakaway-3v2", None, None).fingerprint)
assert compute_fingerprint(advice) == compute_fingerprint(advice)
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": hash_seed}
        )
        for hash_seed in "123"
    }
    assert len(outputs) == 1


def test_global_generators_are_sent_by_reference():
    for function in (random.choice, np.random.rand):
        assert pickle.loads(serialize_value(function)).__self__ is function.__self__


def test_densely_linked_objects_are_hashed_once():
    nodes = [[index] for index in range(40)]
    for node in nodes:
        node.extend(nodes)
    assert compute_fingerprint(nodes[0]) != compute_fingerprint(nodes[1])


def test_unpicklable_closure_raises():
    lock = threading.Lock()
    with pytest.raises(CoachableError, match=r"cannot be sent to a worker.*lock"):
        compute_fingerprint(lambda: lock)
