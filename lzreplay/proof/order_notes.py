"""Compare the order of mappings between runs, and find the line that sets it."""

from dataclasses import dataclass, replace

from lzreplay.proof.conditions import varying
from lzreplay.proof.labs import Lab, run_all
from lzreplay.proof.orders import Order, first_parting
from lzreplay.proof.trial import Outcome
from lzreplay.replay.report import Report

_EVENTS_TRACED = 50


@dataclass(frozen=True)
class _Example:
    stream: str
    label: str
    seqs: range
    hash_seeds: tuple[int, int]


class OrderComparison:
    """Keeps one example for each label of each type of stream."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], tuple[int, list[Order]]] = {}
        self._examples: dict[tuple[str | None, str], _Example] = {}

    def add(self, outcome: Outcome) -> None:
        seed = outcome.trial.conditions.hash_seed
        for (stream, label), history in outcome.orders.items():
            first_seed, first = self._first.setdefault((stream, label), (seed, history))
            if (parting := first_parting(first, history)) and not outcome.trial.plan.rules.ignores(label):
                seqs = range(parting.seq - _EVENTS_TRACED, parting.seq + 1)
                example = _Example(stream, label, seqs, (first_seed, seed))
                self._examples.setdefault((outcome.streams[stream].facts.type, label), example)

    def list_in(self, report: Report, lab: Lab, control: Outcome) -> None:
        """Replay each example again, with only the hash seed varied."""
        for seeds in {example.hash_seeds for example in self._examples.values()}:
            examples = [example for example in self._examples.values() if example.hash_seeds == seeds]
            ordered: dict[str, set[int]] = {}
            for example in examples:
                ordered.setdefault(example.stream, set()).update(example.seqs)
            streams = {stream: control.trial.streams[stream] for stream in ordered}
            trials = (control.trial.varied(varying("hash_seed", seed)) for seed in seeds)
            sides = run_all(lab, *(replace(trial, streams=streams, ordered=ordered) for trial in trials))
            for one in examples:
                parting = first_parting(*(side.orders.get((one.stream, one.label), []) for side in sides))
                if parting and seeds[0] != seeds[1]:
                    place = parting.location or f"by seq {parting.seq}"
                    report.note("mappings_whose_order_follows_the_hash_seed", [f"{one.label} ({place})"])
                else:
                    report.note("mappings_whose_order_varies", [f"{one.label} (by seq {one.seqs[-1]})"])
