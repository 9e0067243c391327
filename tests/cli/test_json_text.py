"""A long document is parsed in pieces, which must change neither a value nor an error."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritonbind._tensor import json_text

TEXTS = st.text('a,][}{"\\ é', max_size=5)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-99, 99) | TEXTS
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=12,
)
LAYOUTS = st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}])


def outcome(parse, *arguments):
    try:
        return json.dumps(parse(*arguments), default=float)
    except ValueError as error:
        return "twice" if "twice" in str(error) else "invalid"


@settings(derandomize=True, deadline=None, database=None, max_examples=120)
@given(
    st.lists(VALUES, max_size=6),
    LAYOUTS,
    st.integers(1, 40),
    st.booleans(),
    st.data(),
)
def test_pieces_change_nothing(value, layout, piece, is_exact, data):
    text = json.dumps(value, **layout)
    place = data.draw(st.integers(0, len(text)))
    damaged = text[:place] + data.draw(st.sampled_from(["", ",", "]", '"'])) + text[place + 1 :]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "PIECE", piece)
        assert outcome(json_text.parse, text, is_exact) == json.dumps(value)
        assert outcome(json_text.parse, damaged, is_exact) in (
            outcome(json.loads, damaged),
            "twice",
        )


def test_a_mistake_in_a_long_document_has_its_place():
    with pytest.raises(ValueError, match="line 100001 column 1 "):
        json_text.parse("[" + "1,\n" * 100_000 + "x]")
