"""What a client may see of an error."""

import pytest

from _tritonbind_model.error_text import split_error, with_details

FRAMES = 'Traceback (most recent call last):\n  File "/srv/m.py", line 1\n    secret\n\nmore\n'


@pytest.mark.parametrize(
    "text, message",
    [
        (with_details("bad", FRAMES), "bad"),
        (with_details(f"outer: {with_details('inner', FRAMES)}", FRAMES), "outer: inner"),
        (f"- {with_details('a', FRAMES)};\n- {with_details('b', FRAMES)}", "- a\n- b"),
        ("KeyError: 1\n\nAt:\n  /srv/m.py(3): execute\n  /srv/n.py(4): f\n", "KeyError: 1"),
        (f"the model's own words: {FRAMES}", "the model's own words:"),
        (FRAMES, "the model failed"),
        ("no file /srv/models/m/1/model.py: sorry", "no file .../model.py: sorry"),
        ("cannot import 'x' (/srv/lib/y.py)", "cannot import 'x' (.../y.py)"),
        ("No such file: '/srv/my models/w.bin'", "No such file: '.../w.bin'"),
    ],
)
def test_frames_source_and_folders_are_details(text, message):
    assert split_error(text)[0] == message and "/srv/" in split_error(text)[1]


@pytest.mark.parametrize(
    "text", ["", "two\n  lines ", "a/b/c, 1 / 2, </b>, https://example.org/a/b"]
)
def test_any_other_text_is_all_message(text):
    assert split_error(text) == (text, "")
