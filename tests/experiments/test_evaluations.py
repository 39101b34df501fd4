import json

import numpy as np

import coachable
from tests.experiments.inline_executor import use_inline_executor
from tests.toys import GOOD_ADVICE


def test_verdict_judges_the_final_policy_and_the_report_shows_refined_rules(tmp_path, monkeypatch):
    use_inline_executor(monkeypatch)
    rough = coachable.parse_advice("IF obs[0] > 0.6 THEN PREFER 1 ELSE PREFER 0")
    results = coachable.compare(
        "Signpost-v0", {"rough": rough}, out=tmp_path, seeds=3, steps=2000, measure="return"
    )
    (verdict,) = results.verdicts
    assert verdict.headline.startswith("With rough, the final policy's return is ")
    assert "better than the advice alone (3.5" in verdict.headline
    assert verdict.details.startswith("Training: ")
    assert len(results.comparison.standings["rough"].checkpoints) == 4
    rows = json.loads((tmp_path / "results.json").read_bytes())["figures"][0]["conditions"]
    assert [row["deployed"] is None for row in rows] == [False, False, True]
    assert "The refined rules" in results.report_path.read_text("utf-8")


def test_evaluation_does_not_change_training(tmp_path, monkeypatch):
    use_inline_executor(monkeypatch)
    advice = coachable.parse_advice(GOOD_ADVICE)
    results = coachable.compare("Signpost-v0", {"good": advice}, out=tmp_path, seeds=1, steps=203)
    compared = coachable.Agent.load(tmp_path / results.runs["good"][0].directory)
    expected = coachable.Agent("Signpost-v0", advice, seed=0).learn(steps=203)
    np.testing.assert_array_equal(compared.history.returns, expected.returns)
