"""`--require-gpu`: kernels ran on a visible GPU, and this node's GPUs run one now."""

from __future__ import annotations

from tcprov.detect import gpus
from tcprov.environment.changes import Result
from tcprov.process import scratch
from tcprov.process.children import ProcessAborted
from tcprov.report import error
from tcprov.settings import Settings
from tcprov.smoke.failure import first_failure


def _fault(result: Result, settings: Settings) -> str | None:
    if not result.report.ran_on_gpu:
        return "no kernel has passed its test on a visible GPU"
    if settings.dry_run:
        return None
    # The result may be another node's, or older than this GPU's trouble.
    env = {name: value for name, value in result.report.env.items() if name == "LD_LIBRARY_PATH"}
    try:
        with scratch.runner_for(settings) as runner:
            driver = gpus.ask(runner, gpus.SONAME, env)
            if not driver.gpus:
                return f"the driver shows none now ({gpus.why_it_fails(driver)})"
            request = {"devices": [gpu.index for gpu in driver.gpus]}
            failure = first_failure(runner.probe("try_driver", request, env).result())
    except (scratch.NoScratch, ProcessAborted):
        return "it could not be tried"
    return f"one of them runs no kernel now ({failure.cause})" if failure else None


def checked(result: Result, settings: Settings) -> Result:
    fault = _fault(result, settings)
    if not fault:
        return result
    finding = error("gpu-required", f"A GPU is required, and {fault}.", "run `nvidia-smi`.")
    report = result.report.replace(findings=(*result.report.findings, finding))
    return result.replace(report=report, lacks_required_gpu=True)
