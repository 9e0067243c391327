"""Generated callbacks against a C library that calls them from threads of its own."""

import sys
import threading
import weakref

import pytest

from tests.codegen.clock.extension import load
from tests.support import run_script
from tests.support.isolation import isolated


class Recorder:
    """A callable whose calls can still be read once it has been freed."""

    def __init__(self, calls, answer):
        self.calls, self.answer = calls, answer

    def __call__(self, *arguments):
        assert threading.current_thread() is not threading.main_thread()
        self.calls.append(arguments)
        return self.answer(*arguments)


def recorder(answer=lambda *_: None):
    """A callable, its calls, and a function that says whether it is still alive."""
    calls = []
    function = Recorder(calls, answer)
    reference = weakref.ref(function)
    return function, calls, lambda: reference() is not None


def fail(*_):
    raise SystemExit("the callback failed")


def catch_unraisable():
    seen = []
    sys.unraisablehook = lambda report: seen.append((report.object, str(report.exc_value)))
    return seen


@isolated
def test_scope_call_ends_when_the_function_returns(built):
    clock, together = load(built), threading.Barrier(4)
    visit, calls, is_kept = recorder(lambda *_: together.wait(30) < 3)
    assert clock.visit(4, visit, "mine") == 3
    del visit
    assert not is_kept()
    assert clock.fire(clock.Event.VISIT) == 0
    assert calls == [((1, -2, 3), "mine")] * 4


@isolated
def test_scope_once_ends_with_the_first_call(built):
    clock, values = load(built), []
    alarm, calls, is_kept = recorder(lambda reading, _: values.append(reading.value()))
    clock.set_alarm(1, alarm)
    del alarm
    assert is_kept()
    clock.fire(clock.Event.ALARM)
    assert not is_kept()
    clock.fire(clock.Event.ALARM)
    ((borrowed, userp),) = calls
    assert (values, userp, clock.deleted_readings()) == ([42], None, 0)
    with pytest.raises(clock.InvalidArgumentError, match="closed"):
        borrowed.value()


@isolated
def test_a_call_that_fails_keeps_nothing(built):
    clock = load(built)
    (alarm, calls, is_kept), (userp, _, is_userp_kept) = recorder(), recorder()
    with pytest.raises(clock.InvalidArgumentError, match="in the past"):
        clock.set_alarm(-1, alarm, userp)
    with pytest.raises(TypeError, match="alarm_fn must be callable, not int"):
        clock.set_alarm(1, 5, userp)
    del alarm, userp
    clock.fire(clock.Event.ALARM)
    assert (calls, is_kept(), is_userp_kept()) == ([], False, False)


@pytest.mark.parametrize("has_end_fn", [True, False])
@isolated
def test_scope_until_ends_with_the_other_callback(built, has_end_fn):
    clock = load(built)
    (tick, ticks, is_kept), (end, ends, _) = recorder(lambda _, rate: rate * 2), recorder()
    clock.watch(tick, end if has_end_fn else None, "mine")
    del tick
    assert [clock.fire(clock.Event.TICK) for _ in range(2)] == [3, 3]
    clock.fire(clock.Event.END)
    assert (ticks, is_kept()) == ([("mine", 1.5)] * 2, False)
    with pytest.raises(clock.TritonError, match="there is no tick_fn"):
        clock.fire(clock.Event.TICK)
    # The reading is the callable's, and is deleted even if there is none.
    assert [reading.value() for reading, _ in ends] == [42] * has_end_fn
    ends.clear()
    assert clock.deleted_readings() == 1


@isolated
def test_an_accepted_rule_keeps_the_callable_for_good(built):
    clock, (log, calls, is_kept) = load(built), recorder()
    clock.set_log_callback(log, userp="mine")
    del log
    for _ in range(2):
        clock.fire(clock.Event.LOG)
    assert calls == [(clock.Event.LOG, "", -7, 2**64 - 1, "héron \\xff", "mine")] * 2
    assert calls[0][0] is clock.Event.LOG
    clock.set_log_callback(print)
    assert is_kept()


@isolated
def test_no_exception_reaches_the_library(built):
    clock, reported = load(built), catch_unraisable()
    clock.set_log_callback(fail)
    clock.fire(clock.Event.LOG)
    assert clock.visit(1, fail) == clock.visit(1, lambda *_: "yes") == 0
    assert reported == [
        ("log_fn", "the callback failed"),
        ("visit_fn", "the callback failed"),
        ("visit_fn", "result must be bool, not str"),
    ]

    def refuse(*_):
        raise clock.InvalidArgumentError("too fast")

    for tick, error, message in [
        (fail, clock.TritonError, "the callback failed"),
        (refuse, clock.InvalidArgumentError, "^too fast$"),
        (lambda *_: None, clock.TritonError, "rate must be float, not NoneType"),
    ]:
        clock.watch(tick, None)
        with pytest.raises(error, match=message):
            clock.fire(clock.Event.TICK)


@isolated
def test_a_callback_and_its_finaliser_may_register_others(built):
    clock, rings = load(built), []

    def alarm(*_):
        rings.append("first")
        clock.set_alarm(1, lambda *_: rings.append("second"))

    weakref.finalize(alarm, clock.set_log_callback, lambda *_: rings.append("log"))
    clock.set_alarm(1, alarm)
    del alarm
    for event in (clock.Event.ALARM, clock.Event.ALARM, clock.Event.LOG):
        clock.fire(event)
    assert rings == ["first", "second", "log"]


@pytest.mark.parametrize(
    ("event", "last_error"),
    [
        ("VISIT", "no error"),
        ("ALARM", "no error"),
        ("TICK", "the interpreter is exiting"),
        ("LOG", "no error"),
    ],
)
def test_a_library_may_call_back_during_and_after_exit(built, event, last_error):
    script = """
        import pathlib, sys, threading
        from tests.codegen.clock.extension import load

        clock, called = load(pathlib.Path(sys.argv[1])), threading.Event()
        # Unless this is dropped at exit, nanobind reports a leak.
        kept = []
        clock.watch(print, lambda reading, _: kept.append(reading))
        clock.fire(clock.Event.END)

        clock.set_alarm(1, lambda *_: called.set(), kept)
        clock.watch(lambda *_: called.set() or 1.0, None, kept)
        clock.set_log_callback(lambda *_: called.set(), kept)
        clock.visit(1, lambda *_: True)
        clock.keep_firing(clock.Event[sys.argv[2]])
        assert sys.argv[2] == "VISIT" or called.wait(30)
    """
    finished = run_script(script, built, event)
    assert (finished.stdout, finished.stderr) == (f"unloaded: {last_error}\n", "")


def test_the_stubs_have_the_types_and_lifetimes_of_the_callables(built):
    stubs = " ".join((built / "generated/capi.pyi").read_text().split())
    for expected in (
        "VisitFn: TypeAlias = Callable[[tuple[int, ...], _Userp], bool]",
        "AlarmFn: TypeAlias = Callable[[Reading, _Userp], _Ignored]",
        "TickFn: TypeAlias = Callable[[_Userp, float], float]",
        "LogFn: TypeAlias = Callable[[Event, str, int, int, str, _Userp], _Ignored]",
        "def watch(tick_fn: TickFn[_Userp], end_fn: EndFn[_Userp] | None, userp: _Userp = None)",
        "``(userp, rate) -> rate``. An exception becomes a Triton error. "
        "It is kept until end_fn has run.",
    ):
        assert expected in stubs
