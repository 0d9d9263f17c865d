"""A call with no receipt: one process does the work while any others wait for its answer."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from tcprov import log
from tcprov.process import locks
from tcprov.warm import fingerprint, own_cache, receipts
from tcprov.warm.receipts import Receipt
from tcprov.warm.settings import Settings


def work_out(settings: Settings, key: str, is_exact: bool) -> Receipt:
    """`is_exact` says that `key` already names the GPU models, with no need to ask the driver."""
    if settings.ptxas or settings.manifest or settings.python:
        from . import preflight

        preflight.check(settings)
    return _once(settings, key, lambda: _check_machine(settings, is_exact))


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
            return _once(settings, fingerprint.key(settings, hardware), run)
    except scratch.NoScratch as error:
        return pipeline.stopped_by(error.finding, settings)


def _once(settings: Settings, key: str, work: Callable[[], Receipt]) -> Receipt:
    roots = list(own_cache.cache_roots(settings))
    if settings.dry_run or not roots or own_cache.folder_fault(roots[-1]):
        return work()
    root, start = roots[-1], time.monotonic()

    def recall() -> Receipt | None:
        return None if settings.refresh else receipts.recall(settings, key)

    if not settings.cache_dir:
        own_cache.make_private(os.path.dirname(root))
    with locks.held(root, receipts.name_of(key), "testing the compiler toolchain", recall):
        receipt = recall()
        if receipt is None:
            receipt = work()
            log.logger.debug("the check took %.1f s", time.monotonic() - start)
            try:
                receipts.remember(settings, key, root, receipt)
            except OSError as error:
                log.announce(f"The result cannot be remembered in {root} ({error.strerror}).")
    return receipt
