from hypothesis import given
from hypothesis import strategies as st

from coachable.knowledge.logs.numbers import parse_numbers


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_finite_floats_round_trip_with_either_decimal_mark(number):
    for text in (repr(number), f"{number:,}"):
        assert parse_numbers([text], ".") == [number]
        assert parse_numbers([text.translate(str.maketrans(".,", ",."))], ",") == [number]
