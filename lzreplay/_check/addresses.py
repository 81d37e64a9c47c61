"""Notice code that would look for its events in another place. No replay of a copy can show that."""

from blake3 import blake3

from lzreplay._check.report import Report
from lzreplay._fingerprint.divergence import ReplayDivergence
from lzreplay._fingerprint.event import INITIAL_SEQ
from lzreplay._fingerprint.labels import LabelRules
from lzreplay._fingerprint.leeway import Accepted, StreamChanges
from lzreplay._sources.source import Address

# The selector, and what stands for the stream in the finding.
APPLICATION = "__application__"


def judge_address(report: Report, rules: LabelRules, before: Address, now: Address) -> None:
    """Add a finding if the address has changed. Only `__application__` itself accepts it, never a glob."""
    is_renamed = before.name and before.name != now.name and (before.name_matters or now.name_matters)
    if not is_renamed and before.settings == now.settings:
        return
    expected, actual = (", ".join([one.name, *one.settings]) for one in (before, now))
    changes = StreamChanges(APPLICATION)
    if APPLICATION in rules.ignore:
        changes.ignored_by.add(APPLICATION)
    elif APPLICATION in rules.accept:
        digest, selectors = blake3(actual.encode()).digest(8), frozenset([APPLICATION])
        changes.accepted.append(Accepted(INITIAL_SEQ, None, APPLICATION, (), digest, selectors))
    else:
        changes.refused.add((APPLICATION, ()))
        finding = ReplayDivergence(
            stream=APPLICATION,
            seq=INITIAL_SEQ,
            kind="value",
            label=APPLICATION,
            path=APPLICATION,
            expected=expected,
            actual=actual,
            title="the application would look for its events in another place",
            detail="keep its old `name` and settings, or move what it has stored",
        )
        report.findings.append(finding)
    report.add_changes(changes, rules)
