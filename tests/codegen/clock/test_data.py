"""Constants, typedefs, structs, arrays and buffers, bound by rule and called in a C library."""

import copy
import inspect

import pytest

from tests.codegen.clock.extension import load
from tests.support.isolation import isolated


def make_race(clock, **changes):
    start = clock.Time(hour=9, second=0.25)
    fields = {"start": start, "name": "héro", "badge": b"\0\xff", "laps": [5, 6], "context": 99}
    return clock.Race(**{**fields, "from_": clock.Event.TICK, **changes})


@isolated
def test_constants_and_typedefs(built):
    clock = load(built)
    values = {"MAX_LAPS": 4, "NEVER": 2**64 - 1, "DAWN_OF_TIME": -(2**63), "DRIFT": -1.5e-6}
    values |= {"MOTTO": '"héron"\\\n', "HANDS": 3, "IS_ACCURATE": True}
    stubs = (built / "generated/capi.pyi").read_text()
    for name, value in values.items():
        assert repr(getattr(clock, name)) == repr(value)
        assert f"\n{name}: Final = {value!r}\n" in stubs
    assert (clock.Ticks, clock.Period, clock.Label) == (int, int, str)
    assert clock.twice(10) == (20, 5)
    with pytest.raises(TypeError):
        clock.twice(2**16)


@isolated
def test_structs_cross_by_value(built):
    clock = load(built)
    one, two = (clock.Time(hour=hour, second=0.5) for hour in (1, 2))
    assert clock.later(one) == clock.advance(one) == two != one != (1, 0.5)
    assert one != None  # noqa: E711
    assert (repr(one), len({one, two, copy.copy(one)})) == ("Time(hour=1, second=0.5)", 2)
    assert str(inspect.signature(clock.Time)) == "(*, hour, second)"
    assert clock.adjust(lambda time, _: clock.later(time)).hour == 13
    with pytest.raises(AttributeError):
        one.hour = 3
    for wrong in ({"hour": 128, "second": 0}, {"hour": 1}):
        with pytest.raises(TypeError):
            clock.Time(**wrong)

    race = clock.run_lap(make_race(clock))
    assert (race.start.second, race.name, race.badge) == (0.25, "héro", b"\0\xff")
    assert (race.laps, race.from_, race.context) == ((5, 6, 7), clock.Event.TICK, 99)
    with pytest.raises(clock.InvalidArgumentError, match="laps needs a capacity of 5, not 4"):
        _ = clock.run_lap(clock.run_lap(race)).laps
    for changes, message in [
        ({"laps": range(5)}, "laps must have a length of at most 4, not 5"),
        ({"name": "héron"}, "name must have a length of at most 5, not 6"),
        ({"name": "a\0"}, "name contains a NUL"),
        ({"badge": b"a"}, "badge must have a length of 2, not 1"),
    ]:
        with pytest.raises(clock.InvalidArgumentError, match=message):
            make_race(clock, **changes)


@isolated
def test_arrays_go_in_with_their_count(built):
    clock = load(built)
    times = [clock.Time(hour=0, second=second) for second in (1, 2, 4)]
    assert clock.sum_chosen(times, [True, False, True]) == 5
    assert (clock.letters(["a", "héron"]), clock.letters(())) == (7, 0)
    for data in (b"\1\2", bytearray([1, 2]), memoryview(b"\1\7\2")[::2]):
        assert clock.checksum(data, b"\4\5") == 4503
    assert (clock.negate([1, -2]), clock.negate([])) == ((-1, 2), ())
    for call, message in [
        (lambda: clock.sum_chosen(times, [True]), "count counts differ in length: 1 and 3"),
        (lambda: clock.sum_chosen(times[:1] * 256, [True] * 256), "count cannot count 256 items"),
        (lambda: clock.letters(["a\0"]), "labels contains a NUL"),
        (lambda: clock.checksum(b"", b"\4"), "key must have a length of 2, not 1"),
    ]:
        with pytest.raises(clock.InvalidArgumentError, match=message):
            call()
    for call in (lambda: clock.letters("text"), lambda: clock.checksum("text", b"ab")):
        with pytest.raises(TypeError):
            call()


@isolated
def test_buffers_come_back_as_far_as_they_were_filled(built):
    clock = load(built)
    assert clock.uuid() == bytes(range(1, 17))
    assert clock.ids(3) == clock.ids(count=1000) == (1, 2, 3)
    assert (clock.read_some(2), clock.read_some(9)) == (b"\1\2", b"\1\2\3")
    assert (clock.zone(), clock.zone(3), clock.zone(0)) == ("zenith", "zen", "")
    assert [time.hour for time in clock.schedule(5)] == [1, 2]
    assert clock.squares([2, 3]) == (4, 9)
    assert clock.primes() == (2, 3, 5)
    for call, message in [
        (lambda: clock.ids(2), "ids needs a capacity of 3, not 2"),
        (lambda: clock.read_some(-1), "capacity is negative"),
        (lambda: clock.read_some(0), "the length of buffer is negative: -1"),
    ]:
        with pytest.raises(clock.InvalidArgumentError, match=message):
            call()
    with pytest.raises(MemoryError):
        clock.ids(2**64 - 1)


@isolated
def test_a_new_handle_holds_the_bytes_that_it_points_at(built):
    clock, data = load(built), bytearray([7])
    with memoryview(data) as view:
        tape = clock.Tape(view)
    with pytest.raises(BufferError):
        data.clear()
    data[0] = 8
    assert tape.first() == 8
    tape.close()
    data.clear()
    with pytest.raises(clock.InvalidArgumentError, match="TapeNew returned no Tape"):
        clock.Tape(data)


@isolated
def test_nothing_is_overwritten_for_want_of_a_rule(built):
    clock = load(built)
    assert not {"Either", "choose", "undecided"} & {*dir(clock)}
    with pytest.raises(clock.TritonError, match="position is an array, but was bound as one value"):
        clock.position()


def test_the_stubs_have_the_types_of_the_data(built):
    stubs = (built / "generated/capi.pyi").read_text()
    compile(stubs, "capi.pyi", "exec")
    for expected in (
        "Period: TypeAlias = int",
        "*, start: Time, name: str, badge: bytes | bytearray | memoryview, laps: Sequence[int],",
        "def laps(self) -> tuple[int, ...]:",
        "def sum_chosen(times: Sequence[Time], chosen: Sequence[bool]) -> float:",
        "def ids(count: int) -> tuple[int, ...]:",
        "def read_some(capacity: int) -> bytes:",
        "def zone(capacity: int = 64) -> str:",
    ):
        assert expected in stubs
