"""Run child processes with a time limit and bounded output. Everything risky runs here."""

from __future__ import annotations

import json
import logging
import os
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

from tcprov import system
from tcprov.activation.known_errors import passwords, signatures
from tcprov.log import logger
from tcprov.system import native

from . import signals

PROBES = Path(__file__).parent.parent / "probes"
KEPT_OUTPUT_BYTES = 64 << 10
MAX_OUTPUT_BYTES = 64 << 20
_CACHES = {"TRITON_CACHE_DIR": "triton", "TORCHINDUCTOR_CACHE_DIR": "inductor"}


Event = dict[str, Any]
Stop = Literal["timeout", "flood"]


class ProcessAborted(Exception):
    """A child was killed, or lacked memory, disk or processes, which says nothing of the tools."""


@dataclass(frozen=True)
class Result:
    code: int
    output: str  # the end of stdout and stderr together
    events: tuple[Event, ...] = ()
    stopped: Stop | None = None
    start_error: int | None = None  # the error number, if the program could not be started

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.stopped

    def event(self, name: str) -> Event | None:
        return next((event for event in self.events if event["event"] == name), None)

    @property
    def ending(self) -> str:
        """How the child ended, as the rest of a sentence."""
        if self.stopped == "timeout":
            return "did not finish in time"
        if self.stopped:
            return f"printed more than {MAX_OUTPUT_BYTES >> 20} MB and was stopped"
        if self.code < 0:
            return f"was killed by signal {-self.code} ({signal.strsignal(-self.code)})"
        return f"exited with status {self.code if self.code < 1 << 16 else hex(self.code)}"

    @property
    def last_words(self) -> str:
        lines = self.output.strip().splitlines()
        if not lines or self.stopped:
            return f"it {self.ending}"
        return passwords.hidden(lines[-1].strip())[:300]


class Child:
    """A child process. It starts at once so that several can run together, and `result` waits.

    Make it under `signals.postponed()`. A signal that arrives during the fork would otherwise raise
    in an at-fork handler. Python drops that exception, and `logging` never frees its lock.
    """

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, timeout: float
    ) -> None:
        self._argv, self._cwd, self._timeout = argv, cwd, timeout
        self._output = b""
        self._stopped: Stop | None = None
        self._result: Result | None = None
        self._threads: list[threading.Thread] = []
        self._exited = threading.Event()
        # A probe writes its events to this file.
        self._channel = Path(cwd, f"events-{os.urandom(8).hex()}")
        try:
            self._process, self._kill_all = native.start_child(
                argv,
                env={**env, "TCPROV_PROBE_CHANNEL": self._channel.name},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            self._result = Result(127, f"{argv[0]}: {error.strerror}", start_error=error.errno)
            return
        try:
            self._in_thread(self._drain, self._process.stdout)
            self._in_thread(self._watch)
        except RuntimeError as error:
            self.cancel()
            raise ProcessAborted(str(error)) from None

    def _in_thread(self, work: Callable[..., None], *arguments: object) -> None:
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _drain(self, stream: IO[bytes]) -> None:
        total = 0
        with stream:
            while chunk := os.read(stream.fileno(), KEPT_OUTPUT_BYTES):
                self._output = (self._output + chunk)[-KEPT_OUTPUT_BYTES:]
                total += len(chunk)
                if total > MAX_OUTPUT_BYTES:
                    self.kill("flood")

    def _events(self) -> tuple[Event, ...]:
        events = []
        with suppress(OSError, ValueError):  # the last line may be cut short
            for line in self._channel.read_bytes().splitlines():
                events.append(json.loads(line))
        return tuple(events)

    def _watch(self) -> None:
        # The child may have ended in time, although nobody has asked for its result yet.
        if not self._exited.wait(self._timeout) and self._process.poll() is None:
            self.kill("timeout")

    def kill(self, reason: Stop | None = None) -> None:
        self._stopped = self._stopped or reason
        # Popen.poll() can be left holding its lock if it is interrupted, and wait() then hangs.
        with signals.postponed(), suppress(OSError):
            self._kill_all()

    def cancel(self) -> None:
        if self._result is None:
            self.kill()
            self._result = self._wait()

    def result(self) -> Result:
        """Wait for the child. Raise ProcessAborted if it failed through no fault of its own."""
        result = self._result = self._result or self._wait()
        errors = [event["error"] for event in result.events if "error" in event]
        if result.stopped or (result.ok and not errors):
            return result
        name = os.path.basename(self._argv[0])
        if native.was_killed_from_outside(result.code):
            raise ProcessAborted(f"{name} {result.ending}")
        starved = signatures.find_trait("\n".join([*errors, result.output]), signatures.STARVED)
        if starved:
            raise ProcessAborted(f"{name} failed with {starved[0]!r}")
        if system.folder_fault(self._cwd) == system.FULL:
            raise ProcessAborted(f"the temporary folder {os.path.dirname(self._cwd)} is full")
        return result

    def _wait(self) -> Result:
        try:
            code = self._process.wait()
        finally:
            self._exited.set()
            self.kill()  # this ends any children that it has left behind
        for thread in self._threads:
            thread.join(2)
        output = self._output.decode(errors="replace").replace("\r\n", "\n")
        result = Result(code, output, self._events(), self._stopped)
        details = "\n".join([output[-4000:].strip(), *map(json.dumps, result.events)]).strip()
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug(
                passwords.hidden(f"$ {shlex.join(self._argv)}\n{details}\n[{result.ending}]")
            )
        return result


def _run_here(*argv: str) -> Result:
    """Run a program in the user's own folder and environment, for when there is no Runner yet."""
    try:
        with signals.postponed():
            child = Child(argv, {**os.environ, "TCPROV_DISABLE": "1"}, os.curdir, 60)
        return child.result()
    except ProcessAborted:
        return Result(1, "")


def succeeds(*argv: str) -> bool:
    return _run_here(*argv).ok


def output_of(*argv: str) -> str:
    result = _run_here(*argv)
    return result.output if result.ok else ""


@dataclass(frozen=True)
class Runner:
    """Starts children in a scratch folder, with the user's environment."""

    python: str
    environ: Mapping[str, str]
    scratch: str
    timeout: float
    path: tuple[str, ...] | None = None  # the served program's sys.path, where there is a program
    program_folder: str | None = None
    # Every child is kept here, so that all can be ended after an interrupt.
    started: list[Child] = field(default_factory=list)

    def start(
        self, argv: Sequence[str], changes: Mapping[str, str | None] | None, seconds: float
    ) -> Child:
        with signals.postponed():
            child = Child(argv, self._env(changes), self.scratch, seconds)
            self.started.append(child)
        return child

    def _env(self, changes: Mapping[str, str | None] | None) -> dict[str, str]:
        fixed = {"TMPDIR": self.scratch, "TCPROV_DISABLE": "1", **native.PROBE_VARIABLES}
        return system.overlay(self.environ, {**fixed, **(changes or {})})

    def empty_caches(self) -> dict[str, str]:
        """Return variables that name new, empty caches.

        With warm ones, a broken ptxas could pass.
        """
        folder = tempfile.mkdtemp(dir=self.scratch)
        return {name: os.path.join(folder, inner) for name, inner in _CACHES.items()}

    def run(
        self,
        *argv: str,
        env: Mapping[str, str | None] | None = None,
        limit: float = float("inf"),
    ) -> Result:
        return self.start(argv, env, min(limit, self.timeout)).result()

    def probe(
        self,
        script: str,
        request: Mapping[str, object],
        env: Mapping[str, str | None] | None = None,
        flags: Sequence[str] = (),
        extra_seconds: float = 0,
    ) -> Child:
        # A long sys.path would not fit on the command line.
        path_file = Path(self.scratch, "sys-path.json")
        if not path_file.exists():
            path_file.write_text(json.dumps(self.path))
        where = {"path_file": str(path_file), "program_folder": self.program_folder}
        argument = json.dumps({**request, **where})
        argv = [self.python, *flags, *native.script_command(str(PROBES / f"{script}.py")), argument]
        return self.start(argv, env, self.timeout + extra_seconds)
