"""Pausing the cycle collector leaves it as it was found."""

import gc
import os

import pytest

from tailrace.core.process.collector import pausing_collections


def test_it_resumes_after_nested_work_and_after_an_error():
    inner = pausing_collections(gc.isenabled)
    assert pausing_collections(lambda: (inner(), gc.isenabled()))() == (False, False) and gc.isenabled()
    with pytest.raises(ZeroDivisionError):
        pausing_collections(lambda: 1 // 0)()
    assert gc.isenabled()


def test_a_collector_that_the_user_turned_off_stays_off():
    gc.disable()
    try:
        pausing_collections(tuple)()
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_a_forked_child_collects():
    @pausing_collections
    def fork():
        return os.fork() or os._exit(gc.isenabled())

    assert os.waitstatus_to_exitcode(os.waitpid(fork(), 0)[1]) == 1
