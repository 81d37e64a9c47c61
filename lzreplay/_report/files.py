"""Write results to the files that CI keeps."""

import re
from pathlib import Path

from lzreplay._base.atomic import atomic_write
from lzreplay._project.results import ProjectReport
from lzreplay.errors import ReplayUsageError

_OUR_PAGE = re.compile(rb"<!doctype html>.*<title>lzreplay [\w ]+: ", re.S)
_JUNIT = re.compile(rb".*<testsuite", re.S)
_HEAD_BYTES = 1024


def write_html(outcome: ProjectReport, path: Path) -> None:
    """Write one self-contained page. It replaces only an earlier one."""
    from lzreplay._report.page import page

    _write(path, page(outcome).encode(), _OUR_PAGE, "a report of lzreplay's, so --html")


def write_junit(outcome: ProjectReport, path: Path) -> None:
    """Write JUnit XML. It replaces only a file of that format."""
    from lzreplay._report.junit import junit_xml

    _write(path, junit_xml(outcome), _JUNIT, "a JUnit report, so --junit")


def _write(path: Path, content: bytes, replaceable: re.Pattern[bytes], refusal: str) -> None:
    try:
        if path.is_file():
            with path.open("rb") as earlier:
                head = earlier.read(_HEAD_BYTES)
            if head and not replaceable.match(head):
                raise ReplayUsageError(f"{path} is not {refusal} will not replace it")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ReplayUsageError(f"cannot write {path}: {error.strerror}") from error
    with atomic_write(path, overwrite=True) as file:
        file.write(content)
