import csv
import json
import re
import shutil
from html import escape
from xml.etree import ElementTree

import pytest

import coachable
from coachable.runs.directory import RunDirectory
from coachable.storage.outputs import MANIFEST_NAME, write_output
from tests.experiments.inline_executor import use_inline_executor
from tests.toys import GOOD_ADVICE

UNSAFE_NAME = "=1+1 <b>$\\bad$ 試験"
UNSAFE_COMMENT = "# </pre><script>alert(1)</script>"


def run_experiment_file(directory, figure_title, **options):
    (directory / "a.advice").write_text(f"{UNSAFE_COMMENT}\n{GOOD_ADVICE}")
    (directory / "e.toml").write_text(
        f"""
        task = "Signpost-v0"
        episodes = 9
        seeds = 3
        threshold = 99
        conditions.plain = {{}}
        conditions.'{UNSAFE_NAME}'.advice = "a.advice"
        conditions.broken = {{ task_options.nan_at = 3, seeds = 1 }}
        figures.'{figure_title}' = {{}}
        """,
        encoding="utf-8",
    )
    return coachable.experiment(directory / "e.toml", out=directory / "out", jobs=1, **options)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The output of a second report, which reuses the runs of one with another figure title."""
    directory = tmp_path_factory.mktemp("report")
    run_experiment_file(directory, "First")
    (directory / "out" / "user.png").touch()
    (directory / "out" / "first.svg").write_text("edited")
    write_output(directory / "out" / "other-command.png", b"image")
    with pytest.MonkeyPatch.context() as patch:
        use_inline_executor(patch)
        patch.delattr(RunDirectory, "open_snapshot")
        return run_experiment_file(directory, "../Second").directory


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_report_is_self_contained_and_complete(output_directory):
    report_html = (output_directory / "report.html").read_text("utf-8")
    assert all(url.startswith("data:") for url in re.findall(r'src(?:set)?="([^"]*)"', report_html))
    for expected in (
        "than with plain",
        "undecided in 3 of 3 runs",
        "coachable.experiment(",
        "expected a finite reward",
    ):
        assert expected in report_html


def test_user_text_is_escaped(output_directory):
    report_html = (output_directory / "report.html").read_text("utf-8")
    for text in (UNSAFE_NAME, UNSAFE_COMMENT):
        assert text not in report_html
        assert escape(text) in report_html
    assert UNSAFE_NAME in "".join(
        ElementTree.parse(output_directory / "second.svg").getroot().itertext()
    )
    for table in ("summary.csv", "runs.csv", "curves.csv"):
        assert {row["condition"] for row in read_rows(output_directory / table)} == {
            "plain",
            f"'{UNSAFE_NAME}",
        }


def test_csv_and_json_agree_and_encode_unreached_threshold(output_directory):
    (figure,) = json.loads((output_directory / "results.json").read_bytes())["figures"]
    summary = read_rows(output_directory / "summary.csv")[0]
    areas = [
        float(row["area"])
        for row in read_rows(output_directory / "runs.csv")
        if row["condition"] == "plain"
    ]
    assert figure["conditions"][0]["area"] == pytest.approx(sum(areas) / 3)
    assert float(summary["area"]) == pytest.approx(sum(areas) / 3)
    assert (summary["reached_count"], summary["steps_to_threshold"]) == ("0", "inf")
    assert figure["conditions"][0]["steps_to_threshold"] is None


def test_runs_csv_lists_run_directories(output_directory):
    for row in read_rows(output_directory / "runs.csv"):
        assert (output_directory / row["directory"] / "scores.zip").exists()


def test_stale_plots_are_deleted_and_user_files_remain(output_directory):
    images = {
        path.name for pattern in ("*.png", "*.svg") for path in output_directory.glob(pattern)
    }
    assert images == {"second.png", "second.svg", "first.svg", "user.png", "other-command.png"}


def test_unbounded_intervals_are_omitted(output_directory):
    report_html = (output_directory / "report.html").read_text("utf-8")
    annotations = re.findall(r'class="annotation">([^<]*)<', report_html)
    assert any(" to " in text for text in annotations)
    assert not any(re.search("inf|nan|never", text) for text in annotations)


@pytest.fixture
def copied_directory(output_directory, tmp_path, inline_executor):
    return shutil.copytree(output_directory, tmp_path / "out")


def test_edited_table_is_replaced_only_with_overwrite(copied_directory):
    (copied_directory / "runs.csv").write_text("edited")
    with pytest.raises(coachable.CoachableError, match=r"runs\.csv was edited"):
        run_experiment_file(copied_directory.parent, "Second")
    assert (copied_directory / "runs.csv").read_text() == "edited"
    run_experiment_file(copied_directory.parent, "Second", overwrite=True)
    assert len(read_rows(copied_directory / "runs.csv")) == 6


def test_format_1_report_is_archived(copied_directory):
    (copied_directory / MANIFEST_NAME).unlink()
    (copied_directory / "results.json").write_text(
        json.dumps(json.loads((copied_directory / "results.json").read_bytes()) | {"format": 1})
    )
    (copied_directory / "runs.csv").write_text("edited")
    run_experiment_file(copied_directory.parent, "Second")
    assert (copied_directory / "previous-report-1" / "runs.csv").read_text() == "edited"
    assert len(read_rows(copied_directory / "runs.csv")) == 6
