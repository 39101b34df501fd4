from pathlib import Path

import pytest

import tests.toys
from coachable import CoachableError
from coachable.experiments.design import read_design

HEADER = 'task = "Signpost-v0"\nepisodes = 10\nseeds = 2\n'
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def load_design(tmp_path):
    (tmp_path / "good.advice").write_text(tests.toys.GOOD_ADVICE)

    def write_and_read(text, header=HEADER, **options):
        (tmp_path / "e.toml").write_text(header + text, encoding="utf-8")
        return read_design(tmp_path / "e.toml", **options)

    return write_and_read


def test_top_level_options_apply_only_to_same_task_and_learner(load_design):
    conditions = load_design("""
        settings = { gamma = 0.5 }
        task_options = { length = 3 }
        [conditions.inherited]
        [conditions.other]
        task = "CartPole-v1"
        learner = "svr-2008"
        steps = 70
        first_seed = 9
    """).conditions
    inherited, other = conditions["inherited"][0].spec, conditions["other"][0].spec
    assert (inherited.learner.settings.gamma, inherited.task_spec.options) == (0.5, {"length": 3})
    assert (other.learner.settings.model_fields_set, other.task_spec.options) == (set(), {})
    assert (inherited.budget, other.budget) == ((10, None), (None, 70))
    assert [run.seed for run in conditions["other"]] == [9, 10]


@pytest.mark.parametrize(
    "change",
    [
        "episodes = 11",
        "steps = 10",
        "first_seed = 5",
        'advice = "good.advice"',
        'from = "good.advice"',
        'learner = "svr-2008"',
        'policy = "random"',
        "settings = { gamma = 0.5 }",
        "task_options = { length = 3 }",
        'task = "CartPole-v1"',
    ],
)
def test_runs_share_directory_only_if_inputs_are_equal(load_design, change):
    conditions = load_design(
        f"[conditions.a]\n[conditions.same]\n[conditions.changed]\n{change}"
    ).conditions
    assert (
        conditions["a"][0].directory
        == conditions["same"][0].directory
        != conditions["changed"][0].directory
    )


def test_editing_env_module_changes_run_directory(load_design, tmp_path, monkeypatch):
    module = tmp_path / "edited_task.py"
    module.write_text(
        "import gymnasium, tests.toys\ngymnasium.register('Edited-v0', tests.toys.Signpost)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def get_run_directory():
        return load_design("[conditions.a]", 'task = "edited_task:Edited-v0"\n').runs[0].directory

    before = get_run_directory()
    assert get_run_directory() == before
    module.write_text(module.read_text() + "REWARD = 2\n")
    assert get_run_directory() != before


def test_sources_are_assigned_round_robin(load_design):
    design = load_design(
        """
        [sources.old]
        first_seed = 7
        [conditions.new]
        seeds = 5
        transfer = { source = "old" }
    """,
        HEADER.replace("Signpost-v0", "CartPole-v1"),
    )
    assert [run.source.source.seed for run in design.conditions["new"]] == [7, 8, 7, 8, 7]
    assert design.conditions["new"][0].source.method is None  # `transfer` selects it.


def test_figure_options_override_top_level_and_are_scaled(load_design):
    design = load_design(
        """
        window = 8
        threshold = 3
        [conditions.a]
        [conditions.b]
        [conditions.c]
        [figures.one]
        [figures.two]
        conditions = ["b"]
        baseline = "c"
        measure = "success"
        """,
        seeds=1,
        scale=0.5,
    )
    first, second = design.figures.values()
    assert (first.conditions, first.options.window, first.options.threshold) == (
        ["a", "b", "c"],
        4,
        3,
    )
    assert (second.conditions, second.baseline, second.options.threshold) == (["c", "b"], "c", None)
    assert [run.spec.budget.episodes for run in design.conditions["a"]] == [5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "conditions"),
        ("[conditions.a]\nadvise = 'x'", "did you mean 'advice'"),
        ("[conditions.a]\nadvice = 'nowhere'", "conditions.a: cannot read"),
        ("[conditions.a]\nepisodes = 1\nsteps = 1", "not both"),
        ("[conditions.a]\nseeds = 1_000_000_000", "less than or equal"),
        ("[conditions.a]\nsettings = { gama = 1 }", "did you mean 'gamma'"),
        ("[conditions.a]\npolicy = 'rules'", "no rules to follow"),
        ("[conditions.a]\npolicy = 'random'\nadvice = 'good.advice'", "only the policy 'rules'"),
        ("baseline = 'plian'\n[conditions.plain]", "did you mean 'plain'"),
        ("[conditions.plain]\n[figures.f]\nconditions = ['plan']", "figures.f: unknown condition"),
        ("[sources.old]\n[conditions.a]\ntransfer.source = 'odl'", "did you mean 'old'"),
        ("[sources.s]\n[conditions.a]\ntransfer = {source='s', method='vaule'}", "mean 'value'"),
        ("[sources.s]\n[conditions.a]\ntransfer.source = 's'", "a mapping is needed"),
        ('[conditions."\\u001b[2J"]', "non-printable"),
    ],
)
def test_invalid_file_raises_before_any_run(load_design, text, message):
    with pytest.raises(CoachableError, match=message):
        load_design(text)


@pytest.mark.parametrize(
    "text",
    [
        "advice = 'nowhere'",
        "advice = 'e.toml'",
        "from = 'nowhere'",
        "schema = 'e.toml'",
        "learner = 'unknown'",
        "settings.gama = 1",
        "policy = 'rules'",
        "transfer.source = 'unknown'",
        "transfer = { source = 's', method = 'unknown' }",
        "transfer = { source = 's', mapping = 'e.toml' }",
        "task = 'Unknown-v0'",
        "task = 'CartPole-v1'\nadvice = 'good.advice'\ntask_options.unknown = 1",
        '[conditions."\\u001b"]',
        "[figures.f]\nmeasure = 'reward'\naxis = 'episodes'",
    ],
)
def test_invalid_file_imports_nothing(load_design, text):
    header = "task = 'module:Id'\n[sources.s]\n[conditions.a]\n[conditions.b]\n"
    task_names = []
    with pytest.raises(CoachableError):
        load_design(text, header, on_task=task_names.append)
    assert "module:Id" not in task_names


def test_example_experiments_are_valid():
    files = [path for path in EXAMPLES.rglob("*.toml") if "[conditions." in path.read_text("utf-8")]
    assert files
    for path in files:
        assert read_design(path).runs
