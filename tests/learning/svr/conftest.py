import pytest

from coachable.learning.svr import solver


@pytest.fixture
def forbid_fallback(monkeypatch):
    """Fail the test if the default solver falls back to the exact solver."""
    monkeypatch.setattr(solver, "solve_exactly", lambda _: pytest.fail("unexpected HiGHS fallback"))
