"""A call with no receipt: one process does the work while any others wait for its answer."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tcprov import log
from tcprov.process import locks
from tcprov.warm import disk, fingerprint, own_cache, receipts
from tcprov.warm.receipts import Receipt
from tcprov.warm.settings import Settings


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
        return _once(settings, hardware, lambda: _check_machine(settings, is_exact))


def _check_machine(settings: Settings, is_exact: bool) -> Receipt:
    # Imported under the lock, so that 63 waiting ranks do not pay for it.
    from tcprov.process import scratch
    from tcprov.survey.gpus import find_driver

    from . import pipeline

    try:
        with scratch.runner_for(settings) as runner:
            driver = find_driver(runner)

            def run() -> Receipt:
                if not settings.dry_run:
                    log.announce("Testing the compiler toolchain; the result will be remembered.")
                return pipeline.receipt_for(settings, runner, driver)

            if is_exact:
                return run()
            # Ranks with different CUDA_VISIBLE_DEVICES meet here, once their models are known.
            models = sorted({(gpu.capability, gpu.name, gpu.index == 0) for gpu in driver.gpus})
            hardware = (fingerprint.kernel_driver(), driver.cuda, driver.status, models)
            return _once(settings, hardware, run)
    except scratch.NoScratch as error:
        return pipeline.stopped_by(error.finding, settings)


def _once(settings: Settings, hardware: object, work: Callable[[], Receipt]) -> Receipt:
    roots = list(own_cache.cache_roots(settings))
    if settings.dry_run or not roots or not own_cache.is_writable(roots[-1]):
        return work()
    root, key = roots[-1], fingerprint.key(settings, hardware)
    earlier = {receipt.made for _, receipt in receipts.stored(settings, key)}

    def recall() -> Receipt | None:
        for _, receipt in receipts.stored(settings, key):
            # What was found while this call waited is as good as its own check would be.
            if receipt.made not in earlier or not (settings.refresh or receipt.is_expired):
                return receipt
        return None

    if not settings.cache_dir:
        disk.make_private(os.path.dirname(root))
    task = "testing the compiler toolchain"
    with locks.held(root, receipts.name_of(key), task, recall, settings.timeout):
        return recall() or _remembered(settings, key, root, work)


def _remembered(settings: Settings, key: str, root: str, work: Callable[[], Receipt]) -> Receipt:
    from tcprov.process import scratch
    from tcprov.supply import cleanup

    start = time.monotonic()
    scratch.remove_abandoned(settings)
    receipt = work()
    log.logger.debug("the check took %.1f s", time.monotonic() - start)
    receipt = receipt.replace(made=time.time(), seen_from=cleanup.view_of(receipt.python))
    try:
        receipts.remember(settings, key, root, receipt)
        cleanup.clear_old_receipts(Path(root))
    except OSError as error:
        log.announce(f"The result cannot be remembered in {root} ({error.strerror}).")
    return receipt
