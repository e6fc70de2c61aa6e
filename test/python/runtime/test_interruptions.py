"""Ctrl-C and forks, during a long call."""

import contextlib
import gc
import multiprocessing
import signal
import threading

import pytest
import torch

import diecast
from models import Function

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fork:DeprecationWarning", "ignore:os.fork.*JAX:RuntimeWarning"
)

# One kernel compares all pairs of these, which takes a core many seconds.
MANY = 300_000


def count_smaller(self, x, y):
    y[:1] = 7
    return (x[:, None] > x).sum(1)


def compile_counting(**options):
    example = (torch.randn(5), torch.zeros(3))
    return diecast.compile(Function(count_smaller), example, dynamic={"x": {0: "n"}}, **options)


def check_counts(fast, size):
    x, state = torch.randperm(size).float(), torch.zeros(3)
    assert torch.equal(fast(x, state), x.long())
    assert state.tolist() == [7, 0, 0]


@contextlib.contextmanager
def alarms(handler):
    """Calls `handler` every 50 ms, as the handler of a signal."""
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def during_a_run(action, skipping=0):
    """A handler that acts once, inside the runtime, after doing nothing `skipping` times."""
    calls = []

    def handler(_, frame):
        if frame.f_code.co_name == "_run_handlers":
            calls.append(None)
            if len(calls) == skipping + 1:
                action()

    return alarms(handler)


def press_ctrl_c():
    # A shell's background jobs, and so some test runs, start with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, before)


def in_child(work):
    """The child's exit status, which is None if it hangs."""
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    return status


@pytest.fixture(scope="module")
def fast():
    return compile_counting(threads=3)


def test_ctrl_c_stops_one_long_kernel(fast):
    x = torch.randn(MANY)
    for skipping in (0, 1):
        with pytest.raises(KeyboardInterrupt) as caught, during_a_run(press_ctrl_c, skipping):
            fast(x, torch.zeros(3))
        assert "'y' may be partly written" in caught.value.__notes__[0]
        # This many are run in slices.
        check_counts(fast, 20_001)


def test_a_handler_cannot_enter_the_call_that_it_interrupts(fast):
    with pytest.raises(diecast.RunError, match="signal handler"), during_a_run(fast.stats):
        fast(torch.randn(MANY), torch.zeros(3))
    check_counts(fast, 9)


def test_a_child_goes_on_with_a_module_that_was_in_use(fast):
    statuses, calls, stop = [], threading.Semaphore(0), threading.Event()

    def call_again_and_again():
        while not stop.is_set():
            calls.release()
            check_counts(fast, 3000)

    caller = threading.Thread(target=call_again_and_again)
    caller.start()
    try:
        for _ in range(5):
            calls.acquire()
            statuses.append(in_child(lambda: check_counts(fast, 20_001)))
    finally:
        stop.set()
        caller.join()
    assert [*statuses, in_child(lambda: check_counts(fast, 20_001))] == [0] * 6


def test_on_a_gpu_ctrl_c_returns_and_a_child_is_refused():
    fast = compile_counting(target="sm_80", simulate=True)
    state = torch.zeros(3)
    with pytest.raises(KeyboardInterrupt), during_a_run(press_ctrl_c):
        fast(torch.randn(3000), state)
    assert not state.any()
    check_counts(fast, 9)

    def use_and_drop():
        nonlocal fast
        with pytest.raises(diecast.RunError, match="CUDA does not survive a fork"):
            check_counts(fast, 9)
        fast = None
        gc.collect()

    assert in_child(use_and_drop) == 0
