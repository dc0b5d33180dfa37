"""Do something at each successive moment at which Python could run a signal's handler or another thread."""

import inspect
import itertools
import signal
import sys
import threading


def run_with(action, moment, run):
    """Whether `run` lasted until that moment: a function starting, a call returning or a loop turning."""
    remaining = [moment]

    def count():
        remaining[0] -= 1
        if remaining[0] == -1:
            sys.setprofile(None)
            action()

    def on_calls(frame, event, _):
        is_yield = event == "return" and frame.f_code.co_flags & inspect.CO_GENERATOR
        if event in ("call", "return", "c_return") and not is_yield and frame.f_code is not run_with.__code__:
            count()

    def follow(frame, *_):
        place = [-1]

        def on_lines(frame, event, _):
            before, place[0] = place[0], frame.f_lasti
            if event == "line" and place[0] < before:
                count()
            return on_lines

        return on_lines if remaining[0] >= 0 else None

    outer = sys.gettrace()
    sys.settrace(follow)
    sys.setprofile(on_calls)
    try:
        run()
    finally:
        sys.setprofile(None)
        sys.settrace(outer)
    return remaining[0] < 0


def interrupted(run, step=1):
    """Call `run` with Ctrl-C at ever later moments, until it ends first. Yields after each."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for moment in itertools.count(0, step):
            try:
                if not run_with(lambda: signal.raise_signal(signal.SIGINT), moment, run):
                    return
            except KeyboardInterrupt:
                yield moment  # With the traceback alive, as it is at a prompt.
            else:
                yield moment  # Python ignores an exception in a finalizer.
    finally:
        signal.signal(signal.SIGINT, before)


def on_another_thread(run):
    results = []
    thread = threading.Thread(target=lambda: results.append(run()), daemon=True)
    thread.start()
    thread.join(30)
    assert results, "it failed, or waits for a lock"
    return results[0]
