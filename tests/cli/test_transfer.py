from pathlib import Path

import pytest

TO_CAR = "transfer pole --to MountainCar-v0 --method model --out car.knowledge"
SVR = "--learner svr-2008 --episodes 50"


@pytest.fixture
def _cartpole_run(coachable):
    assert coachable(f"train CartPole-v1 {SVR} --out pole").status == 0


def test_2005_paper_transfer_uses_the_shipped_mapping(coachable):
    coachable(f"train keepaway-3v2 {SVR} --out keep")
    result = coachable("transfer keep --to breakaway2005-2v1 --method model --set delta=1 --out k")
    assert result.status == 0
    assert result.out.count("% ") == result.out.count("THEN PREFER") == 4
    assert "Unmatched source actions: pass(k2)" in result.out
    assert "Tables 3 and 4" in Path("k.mapping.toml").read_text()
    assert "LET delta = 1\n" in Path("k").read_text()

    Path("shoot.advice").write_text("IF distBetween(a0, goalCenter) < 10 THEN PREFER shoot")
    train = "--from k --learner svr-2005 --episodes 5 --out"
    assert coachable(f"train breakaway2005-2v1 --advice shoot.advice {train} goal").status == 0
    result = coachable(f"train movedownfield-2v1 {train} other")
    assert result.status == 2
    assert "made for breakaway2005-2v1" in result.err
    assert "distBetween(a0, goalLeft); " in result.err
    assert result.err.endswith("; shoot\n")


@pytest.mark.usefixtures("_cartpole_run")
def test_edited_mapping_is_used_and_never_replaced(coachable):
    assert coachable(TO_CAR).status == coachable(TO_CAR).status == 0
    mapping = Path("car.mapping.toml")
    edited = mapping.read_text().replace('= "velocity"', '= "50 * velocity"')
    mapping.write_text(edited)
    assert "Using your mapping" in coachable(TO_CAR).out
    assert mapping.read_text() == edited
    assert "50 * velocity" in Path("car.knowledge").read_text()


@pytest.mark.usefixtures("_cartpole_run")
def test_edited_knowledge_is_replaced_only_with_overwrite(coachable):
    coachable(TO_CAR)
    out = Path("car.knowledge")
    out.write_text(out.read_text().replace("LET delta = ", "LET delta = 2 * "))
    assert "--overwrite" in coachable(TO_CAR).err
    assert "2 * " in out.read_text()
    assert coachable(f"{TO_CAR} --overwrite").status == 0
    assert "2 * " not in out.read_text()


def test_unnamed_features_get_a_mapping_template(coachable):
    coachable(f"train tests.toys:Signpost-v0 {SVR} --out sign")
    line = "transfer sign --to Signpost-v0 --method value --out k"
    result = coachable(line)
    assert result.status == 2
    assert "only positional names" in result.err
    assert not Path("k").exists()

    template = Path("k.mapping.toml")
    filled = template.read_text().replace('# "obs[0]" = "mean"', '"obs[0]" = "obs[0]"')
    template.write_text(filled.replace("[actions]", "[actions]\n0 = 0\n1 = 1"))
    assert coachable(line).status == 0
