import io
import weakref
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coachable import CoachableError
from coachable.storage import archive
from coachable.storage.archive import read_archive, write_archive

SNAPSHOT = {"name": "größe", "layers": [{"weights": np.arange(6.0).reshape(2, 3)}], "seed": 2**100}


def serialize_snapshot(snapshot=SNAPSHOT, kind="run"):
    file = io.BytesIO()
    write_archive(file, kind, snapshot)
    return file.getvalue()


def parse_snapshot(data):
    return read_archive(io.BytesIO(data), "run", name="model.zip")


def test_snapshot_round_trips():
    np.testing.assert_equal(parse_snapshot(serialize_snapshot()), SNAPSHOT)


def test_writing_keeps_no_array_alive():
    snapshot = {"memory": np.zeros(3)}
    array = weakref.ref(snapshot["memory"])
    serialize_snapshot(snapshot)
    del snapshot
    assert array() is None


@given(st.data())
def test_corruption_is_rejected_or_harmless(data):
    corrupted = bytearray(serialize_snapshot())
    corrupted[data.draw(st.integers(0, len(corrupted) - 1))] ^= data.draw(st.integers(1, 255))
    length = data.draw(st.just(len(corrupted)) | st.integers(0, len(corrupted)))
    try:
        snapshot = parse_snapshot(bytes(corrupted[:length]))
    except CoachableError:
        return
    np.testing.assert_equal(snapshot, SNAPSHOT)


def test_pickled_array_is_rejected():
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w") as crafted,
        zipfile.ZipFile(io.BytesIO(serialize_snapshot())) as real,
    ):
        crafted.writestr("index.json", real.read("index.json"))
        with crafted.open("0.npy", "w") as member:
            np.save(member, np.array([print], dtype=object))
    with pytest.raises(CoachableError, match="corrupt"):
        parse_snapshot(file.getvalue())


def test_inflated_size_is_limited(monkeypatch):
    monkeypatch.setattr(archive, "MAX_INFLATED_BYTES", 1000)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as crafted:
        crafted.writestr("index.json", " " * 100_000)
    with pytest.raises(CoachableError, match="over the limit"):
        parse_snapshot(file.getvalue())


def test_newer_format_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        data = serialize_snapshot()
    with pytest.raises(CoachableError, match="format 99; upgrade"):
        parse_snapshot(data)
