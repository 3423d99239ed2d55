"""Runs Python, or the command line, in a process of its own."""

import subprocess
import sys
import textwrap

BIASEVAL = (sys.executable, "-m", "biaseval")


def run_python(code, *arguments):
    """What the code printed. It must end well, with no warning, even at exit."""
    command = [
        sys.executable,
        "-X",
        "dev",
        "-W",
        "ignore:This process",
        "-c",
        textwrap.dedent(code),
    ]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=120)
    # asyncio's debug mode reports slow callbacks, which on a busy machine means nothing.
    noise = [line for line in done.stderr.splitlines() if not line.startswith("Executing <")]
    assert (done.returncode, noise) == (0, [])
    return done.stdout
