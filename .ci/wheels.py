"""Checks that the base install needs no compiler, for each Python and platform.

python .ci/wheels.py [PYPROJECT]
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from uv import find_uv_bin

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
PLATFORMS = [
    f"{processor}-{system}"
    for system in ("pc-windows-msvc", "apple-darwin", "manylinux_2_28")
    for processor in ("x86_64", "aarch64")
]
# Where a package that we can't do without has no wheel. tokenizers needs PyYAML, by way of the hub.
EXEMPT = {
    ("3.14", "x86_64-apple-darwin"): "onnxruntime",
    ("3.11", "aarch64-pc-windows-msvc"): "pyyaml",
}


def resolve(source, python, platform, requirements=""):
    """Return uv's error, or None if every requirement has a wheel."""
    command = [find_uv_bin(), "pip", "compile", "--quiet", "--only-binary", ":all:", source]
    done = subprocess.run(
        [*command, "--python-version", python, "--python-platform", platform],
        input=requirements,
        capture_output=True,
        text=True,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
    )
    return done.stderr if done.returncode else None


def problem(target):
    if target not in EXEMPT:
        return resolve(sys.argv[1] if sys.argv[1:] else "pyproject.toml", *target)
    # An exemption holds only while its reason does.
    error = resolve("-", *target, EXEMPT[target]) or "It has a wheel now. Remove the exemption."
    return None if "No solution found" in error else error


targets = list(product(PYTHONS, PLATFORMS))
with ThreadPoolExecutor(8) as pool:
    problems = list(pool.map(problem, targets))
for target, found in zip(targets, problems, strict=True):
    passed = f"exempt: {EXEMPT[target]} has no wheel" if target in EXEMPT else "ok"
    print(*target, f"FAILED\n{found}" if found else passed)
sys.exit(any(problems))
