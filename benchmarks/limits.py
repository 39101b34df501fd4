"""Check that oversized input is rejected quickly, under memory and CPU limits. Linux only.

python -m benchmarks.limits [FILTER]     # FILTER selects the cases whose name contains it
"""

import base64
import io
import resource
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

from benchmarks.measuring import run_command

RESOURCE_LIMITS = {resource.RLIMIT_AS: 1_500_000_000, resource.RLIMIT_CPU: 15}
USAGE_ERROR_STATUS = 2
RULE = "IF timeLeft > 1 THEN PREFER move(ahead)\n"

CHECK_COMMAND = "check f --task breakaway-6v5"
SCHEMA_COMMAND = "tasks CartPole-v1 --schema f"
EXPERIMENT_COMMAND = "experiment f --out out"
MAPPING_COMMAND = "transfer log.csv --to CartPole-v1 --mapping f --out out"
LOG_COMMAND = "transfer f --to CartPole-v1 --out out"


def build_rule(condition):
    return f"IF {condition} THEN PREFER move(ahead)\n"


def build_rule_with_variables(variable_count):
    terms = (f"distBetween(a0, Teammate{index})" for index in range(variable_count))
    return build_rule(" + ".join(terms) + " > 1")


def build_zip_bomb():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("index.json", bytes(100_000_000))
    return buffer.getvalue()


def build_knowledge_bomb():
    data = base64.b64encode(zlib.compress(bytes(100_000_000))).decode()
    return f"%% coachable value knowledge, format 1\n%% mapping\n%% data\n{data}\n"


# Each case has a command line and a function that builds the contents of its input file.
CASES = {
    "advice: size": (CHECK_COMMAND, lambda: RULE * 200_000),
    "advice: infinite stream": ("check /dev/zero --task CartPole-v1", str),
    "advice: rules": (CHECK_COMMAND, lambda: RULE * 10_001),
    "advice: tokens": (CHECK_COMMAND, lambda: build_rule("1" + "+1" * 1_000_000 + " > 0")),
    "advice: name length": (CHECK_COMMAND, lambda: build_rule("x" * 3_000_000 + " > 0")),
    "advice: spaces in a name": (
        CHECK_COMMAND,
        lambda: build_rule("x" + " " * 3_000_000 + "[ > 0"),
    ),
    "advice: unclosed parentheses": (CHECK_COMMAND, lambda: build_rule("(" * 1_000_000)),
    "advice: nesting": (CHECK_COMMAND, lambda: build_rule("NOT " * 100_000 + "timeLeft > 0")),
    "advice: nested LETs": (
        CHECK_COMMAND,
        lambda: "".join(f"LET v{n} = v{n + 1} + v{n + 1}\n" for n in range(20_000)),
    ),
    "advice: groundings of a rule": (CHECK_COMMAND, lambda: build_rule_with_variables(30)),
    "advice: groundings of a file": (CHECK_COMMAND, lambda: build_rule_with_variables(7) * 100),
    "advice: ground nodes": (
        CHECK_COMMAND,
        lambda: build_rule_with_variables(7).replace(" > 1", " + timeLeft" * 50_000 + " > 1"),
    ),
    "advice: ground nodes in a LET": (
        CHECK_COMMAND,
        lambda: (
            build_rule_with_variables(7).replace("IF", "LET v =").partition(" > ")[0]
            + f"{' + timeLeft' * 50_000}\n{build_rule('v > 1')}"
        ),
    ),
    "advice: rules times actions": (
        "check f --task benchmarks.wide:Wide-v0 --option actions=1000",
        lambda: "ALWAYS PREFER 0\n" * 10_000,
    ),
    "schema: dotted key": (SCHEMA_COMMAND, lambda: "a." * 1_000_000 + "a = 1"),
    "schema: nesting": (SCHEMA_COMMAND, lambda: "features = " + "[" * 1_000_000),
    "schema: quotes": (SCHEMA_COMMAND, lambda: '"""' + '\\"' * 1_500_000),
    "schema: key length": (SCHEMA_COMMAND, lambda: "features" * 400_000 + " = 1"),
    "schema: unknown keys": (SCHEMA_COMMAND, lambda: "".join(f"k{n}=1\n" for n in range(300_000))),
    "experiment: runs": (
        EXPERIMENT_COMMAND,
        lambda: "seeds = 60_000\n[conditions.a]\n[conditions.b]",
    ),
    "mapping: dotted key": (MAPPING_COMMAND, lambda: "a." * 1_000_000 + "a = 1"),
    "mapping: remaps": (MAPPING_COMMAND, lambda: "[[remap]]\n" * 100_000),
    "macro: nodes": (
        CHECK_COMMAND,
        lambda: (
            "%% coachable macro knowledge, format 1\n"
            + "".join(f"%% node n{n}\n" for n in range(200_000))
        ),
    ),
    "knowledge: decompression bomb": (CHECK_COMMAND, build_knowledge_bomb),
    "log: size": (LOG_COMMAND, lambda: "obs_0,action\n" + "0,0\n" * 26_000_000),
    "log: columns": (LOG_COMMAND, lambda: "obs_0," * 2_000_000 + "action\n"),
    "run: decompression bomb": ("explain .", build_zip_bomb),
    "task: players": ("tasks breakaway-999999999v2", str),
    "task: features": ("tasks benchmarks.wide:Wide-v0 --option features=5000", str),
}


def main(name_filter=""):
    failed_cases = []
    for name, (command_line, build_contents) in CASES.items():
        if name_filter not in name:
            continue
        with tempfile.TemporaryDirectory() as directory:
            data = build_contents()
            path = Path(directory, "model.zip" if name.startswith("run") else "f")
            path.write_bytes(data.encode() if isinstance(data, str) else data)
            del data
            Path(directory, "log.csv").write_text("obs_0,action\n" + "1,1\n0,0\n" * 10)
            cost = run_command(command_line, directory=directory, resource_limits=RESOURCE_LIMITS)
        message = cost.stderr.partition("\n")[0][:110] or f"status {cost.status}"
        print(f"{name:38}{cost.seconds:5.1f} s{cost.megabytes:6.0f} MB  {message}", flush=True)
        if cost.status != USAGE_ERROR_STATUS:
            failed_cases.append(name)
    return f"not rejected: {', '.join(failed_cases)}" if failed_cases else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
