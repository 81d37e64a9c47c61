"""Results as JUnit XML: a suite for each check, and a case for each of its actions."""

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lzreplay._base.text import printable
from lzreplay._project.results import ProjectReport, Result
from lzreplay._report.terminal import report_lines, summary


def junit_xml(outcome: ProjectReport) -> bytes:
    """Characters that XML forbids are spelled out, as on a terminal."""
    suites = Element("testsuites", name="lzreplay", **_counts(outcome.results))
    for name, results in outcome.by_check().items():
        suite = SubElement(suites, "testsuite", name=printable(name), **_counts(results))
        for result in results:
            facts = {"classname": printable(name), "name": result.action, "time": f"{result.duration_s:.3f}"}
            case, report = SubElement(suite, "testcase", facts), result.report
            if report.passed:
                body = SubElement(case, "system-out")
            else:
                body = SubElement(case, _tag(result), type=report.outcome, message=printable(summary(report)))
            body.text = "\n".join(map(printable, report_lines(report)))
    indent(suites)
    document: bytes = tostring(suites, "utf-8", xml_declaration=True)
    return document + b"\n"


def _tag(result: Result) -> str:
    return "error" if result.report.outcome == "error" else "failure"


def _counts(results: Sequence[Result]) -> dict[str, Any]:
    tags = [_tag(result) for result in results if not result.report.passed]
    return {
        "tests": str(len(results)),
        "failures": str(tags.count("failure")),
        "errors": str(tags.count("error")),
        "skipped": "0",
        "time": f"{sum(result.duration_s for result in results):.3f}",
    }
