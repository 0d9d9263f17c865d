"""The backend to fall back to. One that fails its own test gives way to eager."""

from __future__ import annotations

from tcprov.engine.job import Job
from tcprov.report import warning
from tcprov.smoke.torch_runs import TorchProbe


def choose(job: Job, torch: TorchProbe) -> str:
    wanted = job.settings.fallback
    if wanted in ("eager", "none", "aot_eager"):
        return (
            "eager"
            if wanted == "eager" or any(f.code == "python-too-new" for f in job.findings)
            else "aot_eager"
        )
    if wanted == "cudagraphs" and not job.visible_gpus:
        cause = "it needs a GPU, and none is here to test it on"
    elif job.settings.smoke:
        torch.start(job, wanted)
        result, failure = torch.finish(job)
        if not failure and result.event("compile"):
            return wanted
        cause = failure.cause if failure else "its test did not run"
    else:
        return wanted
    job.findings.append(warning("fallback-failed", f"{wanted} gives way to aot_eager: {cause}."))
    return "aot_eager"
