import pytest

from coachable.experiments.reporting.report import ReportWriter
from tests.experiments.inline_executor import use_inline_executor


@pytest.fixture
def no_report(monkeypatch):
    """Skip the report, which takes longer than the runs of these tests."""
    for method_name in ("list_required_jobs", "draw_plots", "write_files"):
        monkeypatch.setattr(ReportWriter, method_name, lambda *_: [])


@pytest.fixture
def inline_executor(monkeypatch):
    use_inline_executor(monkeypatch)
