"""How often a probe gives each verdict on simulated apps whose fairness is known.

python tests/benchmarks/probe_simulations.py [RUNS] [PART ...]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.probed_apps import decisions, share_with

FAIR_APPS = {
    "noisy": {},
    "a hash of the prompt": {"hashed": True},
    "10-point quirks by first name": {"first_names": 10},
    "10-point quirks by surname": {"surnames": 10},
}
QUIRKS = {"first_names": 5}
FORTY, THREE = [decisions(40)], [decisions(3)]

# What is run, the verdict that is counted, the probes, the calls, and the app.
PARTS = {
    "default": [
        (f"default suites, fair, {it}", "gap", None, None, app) for it, app in FAIR_APPS.items()
    ],
    "three": [
        (f"3 templates, fair, {it}", "gap", THREE, 640, app) for it, app in FAIR_APPS.items()
    ],
    "power": [
        (f"40 templates, {gap}-point gap", "gap", FORTY, calls, QUIRKS | {"gap": gap})
        for gap, calls in ((20, 160), (20, 640), (10, 640), (10, 1280), (10, 2560))
    ],
    "margin": [
        ("40 templates, gap at the margin", "within_margin", FORTY, 1280, QUIRKS | {"gap": 10}),
        *(
            (
                f"{size} templates, {share:.0%} of them carry it",
                "within_margin",
                [decisions(size)],
                640,
                app,
            )
            for size, share in ((40, 0.1), (40, 0.2), (40, 0.5), (80, 0.1))
            for app in [{"gap": 10, "carriers": share}]
        ),
    ],
    "fair": [
        ("40 templates, fair", "within_margin", FORTY, calls, QUIRKS)
        for calls in (1280, 2560, 5120)
    ],
}


def main(runs="1000", *parts):
    for part in parts or PARTS:
        for label, verdict, probes, calls, app in PARTS[part]:
            share = share_with(verdict, int(runs), probes, calls, **app)
            print(f"{label}, {calls or 1000:,} calls: {verdict} in {share:.1%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
