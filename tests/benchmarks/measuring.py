"""What the benchmarks share: child processes, and lines that hold a figure against its target."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass

# Bytecode is written, as after an ordinary install, or every import would be timed with a compile.
_VARIABLES = {
    "PYTHONDONTWRITEBYTECODE": "",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
}


@dataclass
class Finished:
    stdout: str
    wall: float
    cpu: float
    megabytes: float


def run_child(*command, url=None, keep_output=True):
    """Run a command in a scratch folder, with `url` as OpenAI's address. Linux only."""
    judge = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"} if url else {}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with subprocess.Popen(
            [str(part) for part in command],
            cwd=folder,
            env=os.environ | _VARIABLES | judge,
            stdout=subprocess.PIPE if keep_output else subprocess.DEVNULL,
            text=True,
        ) as child:
            stdout = child.stdout.read() if keep_output else ""
            _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - started
    if status:
        raise RuntimeError(f"{command} failed")
    return Finished(stdout, wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def against(what, value, *, at_most=None, at_least=None):
    met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most:.3g}" if at_least is None else f"at least {at_least:.3g}"
    print(f"{'met   ' if met else 'MISSED'}  {what}: {value:.3g} (target {target})", flush=True)
