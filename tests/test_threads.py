import subprocess
import sys
import threading

import pytest

from envbuilder.util import process
from envbuilder.util.threads import Cancelled, Threads, abandonable


def sleep_in_a_program(begun):
    code = "import sys, time; print('begun', file=sys.stderr, flush=True); time.sleep(60)"
    process.run([sys.executable, "-c", code], on_line=lambda _: begun.set())


def test_results_come_in_order():
    last_done = threading.Event()

    def work(number):
        last_done.set() if number == 2 else last_done.wait(60)
        return number * 10

    with Threads() as threads:
        assert threads.map(work, range(3)) == [0, 10, 20]


def test_leaving_stops_the_programs_and_starts_no_waiting_work():
    begun, started = threading.Event(), []

    with Threads(at_once=1) as threads:
        running = threads.start(sleep_in_a_program, begun)
        assert begun.wait(60)
        waiting = threads.start(started.append, "work")

    assert [type(future.exception(0)) for future in (running, waiting)] == [Cancelled] * 2
    assert not started


def test_a_failure_cancels_the_rest_even_in_threads_of_their_own():
    begun, unwound = threading.Event(), []

    def nested():
        try:
            with Threads() as inner:
                inner.map(sleep_in_a_program, [begun])
        except Cancelled:
            unwound.append(True)

    def fail():
        begun.wait(60)
        raise LookupError

    with pytest.raises(LookupError), Threads() as threads:
        threads.map(lambda work: work(), [nested, fail])

    assert unwound


def test_a_call_that_cannot_be_stopped_is_left_behind():
    begun, release, returned = threading.Event(), threading.Event(), []

    @abandonable
    def wait():
        begun.set()
        returned.append(release.wait(60))

    with Threads() as threads:
        future = threads.start(wait)
        assert begun.wait(60)

    assert (type(future.exception(0)), returned) == (Cancelled, [])
    release.set()


def test_threads_in_a_new_process_all_see_pythons_configuration():
    code = """
import sys, sysconfig
from envbuilder.util.threads import Threads
sys.setswitchinterval(1e-6)
with Threads() as threads:
    print(threads.map(sysconfig.get_config_var, ["EXE"] * 8).count(None))
"""

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "0"
