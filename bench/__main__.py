"""Entry point of the command line. It installs the signal handlers before any slow import."""

import gc
import os
import signal
import sys
from types import FrameType

_INTERRUPTED_STATUS = 130
_UNWIND_TIMEOUT_SECONDS = 2


def main() -> None:
    """Run the command, and exit with its status."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _handle_interrupt)
    gc.set_threshold(50_000)  # By default, garbage collection takes a fifth of the import time.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Idle OpenBLAS threads would spin.
    try:
        from bench.cli import run_command

        status = run_command()
    except KeyboardInterrupt:
        status = _INTERRUPTED_STATUS
    # Collecting the libraries' objects at exit takes a tenth of a short run. Frozen objects are
    # not finalized, so a process that may hold a user's open file does not skip that collection.
    # `predict --trust` may unpickle user code, which no plug-in registry records.
    loader = sys.modules.get("bench.plugins.loader")
    if "--trust" not in sys.argv and not (loader and loader.has_loaded_user_code()):
        gc.freeze()
        sys.unraisablehook = lambda _: None  # A frozen booster's finalizer can outlive its library.
    sys.exit(status)


def _handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt so that cleanup runs, and force the exit if a library swallows it."""
    while frame is not None:
        if "importlib" in frame.f_code.co_filename:  # It would be reported as a failed import.
            os._exit(_INTERRUPTED_STATUS)
        frame = frame.f_back
    import threading

    sys.unraisablehook = lambda _: os._exit(_INTERRUPTED_STATUS)
    timer = threading.Timer(_UNWIND_TIMEOUT_SECONDS, os._exit, [_INTERRUPTED_STATUS])
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt


if __name__ == "__main__":
    main()
