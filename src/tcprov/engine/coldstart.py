"""A call with no receipt: one process does the work while any others wait for its answer."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tcprov import log, system
from tcprov.cache import keys, location, plans
from tcprov.cache.plans import Receipt
from tcprov.process import locks
from tcprov.settings import Settings

if TYPE_CHECKING:
    from tcprov.detect.facts import Driver
    from tcprov.process.children import Runner


class _Terminated(BaseException):
    pass


@contextmanager
def _cleaning_up_on_sigterm() -> Iterator[None]:
    """SIGTERM still ends the process, but first the children and their scratch folder go."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_: object) -> None:
        raise _Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None  # process 1 is deaf to the signal
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def work_out(settings: Settings, hardware: object, is_exact: bool) -> Receipt:
    """`is_exact` says that `hardware` names the GPU models, with no need to ask the driver."""
    if settings.ptxas or settings.manifest or settings.python:
        from . import preflight

        preflight.check(settings)
    with _cleaning_up_on_sigterm():
        if settings.dry_run:
            return _plan(settings)
        return _checked(settings, hardware, is_exact)


def _plan(settings: Settings) -> Receipt:
    from . import check, conclusion

    return check.with_driver(
        settings,
        lambda runner, driver: conclusion.receipt_of(check.everything(settings, runner, driver)),
    )


def _checked(settings: Settings, hardware: object, is_exact: bool) -> Receipt:
    def check_machine() -> Receipt:
        # Imported under the lock, so that 63 waiting ranks do not pay for it.
        from . import check

        work = partial(check.toolchain, settings)
        if any(settings.extras):
            proved = _checked(settings.replace(nvcc=False, needs_cpp=False), hardware, is_exact)
            work = partial(check.extras, settings, proved=proved)

        def shared(runner: Runner, driver: Driver) -> Receipt:
            # Ranks with different CUDA_VISIBLE_DEVICES meet here, once their models are known.
            models = sorted({(gpu.capability, gpu.name, gpu.index == 0) for gpu in driver.gpus})
            exact = (keys.kernel_driver(), driver.cuda, driver.status, models)
            return _once(settings, exact, partial(work, runner, driver))

        return check.with_driver(settings, work if is_exact else shared)

    return _once(settings, hardware, check_machine)


def _once(settings: Settings, hardware: object, work: Callable[[], Receipt]) -> Receipt:
    roots = list(location.cache_roots(settings))
    if not roots or not location.is_writable(roots[-1]):
        return work()
    root, key = roots[-1], keys.key(settings, hardware)
    earlier = {receipt.made for _, receipt in plans.stored(settings, key)}

    def recall() -> Receipt | None:
        for _, receipt in plans.stored(settings, key):
            # What was found while this call waited is as good as its own check would be.
            if receipt.made not in earlier or not (settings.refresh or receipt.is_expired):
                return receipt
        return None

    if not settings.cache_dir:
        system.make_private(os.path.dirname(root))
    task = "testing the compiler toolchain"
    with locks.held(root, plans.name_of(key), task, recall, settings.timeout):
        return recall() or _remembered(settings, key, root, work)


def _remembered(settings: Settings, key: str, root: str, work: Callable[[], Receipt]) -> Receipt:
    from tcprov.download import cleanup
    from tcprov.process import scratch

    start = time.monotonic()
    scratch.remove_abandoned(settings)
    receipt = work()
    log.logger.debug("the check took %.1f s", time.monotonic() - start)
    receipt = receipt.replace(made=time.time(), seen_from=cleanup.view_of(receipt.python))
    try:
        plans.remember(settings, key, root, receipt)
        cleanup.clear_old_receipts(Path(root))
    except OSError as error:
        log.announce(f"The result cannot be remembered in {root} ({error.strerror}).")
    return receipt
