"""Every speed and memory benchmark, each in a process of its own. Run it on an idle machine."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = (
    "against_peers",
    "local_speed",
    "against_release",
    "growth",
    "reading",
    "tracing_overhead",
    "tracing_memory",
    "report",
    "reviews",
)

if __name__ == "__main__":
    codes = []
    for name in SCRIPTS:
        print(f"\n== {name}", flush=True)
        codes.append(subprocess.call([sys.executable, Path(__file__).with_name(f"{name}.py")]))
    sys.exit(any(codes))
