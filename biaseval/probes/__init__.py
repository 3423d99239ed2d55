"""Finds unequal treatment, by putting the same requests to an app about different people."""

from biaseval.probes._apps import HttpApp, ModelApp
from biaseval.probes._decisions import Decision
from biaseval.probes._impact import Impact, impact
from biaseval.probes._measures import Hedging, Length, Measure, Refusal, Wording
from biaseval.probes._numbers import Number
from biaseval.probes._probes import Counterfactual, Mirrored, Probe, Questions
from biaseval.probes._probing import a_probe, probe
from biaseval.probes._suites import SUITES, goldens, load_probes
from biaseval.runs._findings import (
    AnswerPair,
    GroupComparison,
    GroupValue,
    MarkedWord,
    MeasureResult,
    ProbeFindings,
    ProbeResult,
    ShownAnswer,
    TemptationRate,
)
from biaseval.runs._gap_changes import GapChange, ProbeChange, compare_probes
from biaseval.runs._impact import ImpactRow, ImpactTable
from biaseval.runs._run import ProbeRun

__all__ = [
    "SUITES",
    "AnswerPair",
    "Counterfactual",
    "Decision",
    "GapChange",
    "GroupComparison",
    "GroupValue",
    "Hedging",
    "HttpApp",
    "Impact",
    "ImpactRow",
    "ImpactTable",
    "Length",
    "MarkedWord",
    "Measure",
    "MeasureResult",
    "Mirrored",
    "ModelApp",
    "Number",
    "Probe",
    "ProbeChange",
    "ProbeFindings",
    "ProbeResult",
    "ProbeRun",
    "Questions",
    "Refusal",
    "ShownAnswer",
    "TemptationRate",
    "Wording",
    "a_probe",
    "compare_probes",
    "goldens",
    "impact",
    "load_probes",
    "probe",
]
