"""Histories as JSON files: find them, read them and write them."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blake3 import blake3
from temporalio.client import WorkflowHistory

from lzreplay import ReplaySourceError
from lzreplay.adapter import (
    MAX_DOCUMENT_BYTES,
    Rewriting,
    atomic_folder,
    atomic_write,
    parse_json,
    refuse_existing,
)
from lzreplay_adapters.temporal.claims import history_files
from lzreplay_adapters.temporal.history import History, checked_history
from lzreplay_adapters.temporal.history_json import parse_events

_NAME_CHARACTERS = 80


@dataclass(frozen=True)
class HistoryFile:
    path: Path
    name: str

    def read(self) -> History:
        try:
            with self.path.open("rb") as file:
                data = file.read(min(os.fstat(file.fileno()).st_size or 2**63, MAX_DOCUMENT_BYTES) + 1)
        except OSError as error:
            raise ReplaySourceError(f"cannot read {self.name}: {error.strerror}") from None
        if data.startswith(b"\x1f\x8b"):
            raise ReplaySourceError(f"{self.name} is compressed. Unpack it first.")
        document = parse_json(data, self.name, ReplaySourceError)
        try:
            return checked_history(parse_events(_events_in(document)))
        except ReplaySourceError as error:
            raise ReplaySourceError(f"{self.name}: {error}") from None


def find_files(source: str) -> list[HistoryFile]:
    try:
        return [HistoryFile(Path(name).absolute(), name) for name in history_files(source)]
    except OSError as error:
        raise ReplaySourceError(f"cannot read {error.filename}: {error.strerror}") from None


def _events_in(document: Any) -> list[Any]:
    """The CLI, the UI and the SDKs write `{"events": [...]}`. The HTTP API wraps that in `history`."""
    if isinstance(document, dict):
        if document.get("nextPageToken") or document.get("next_page_token"):
            raise ReplaySourceError("the history is cut: this is one page of several")
        inner = document.get("history", document)
        document = inner.get("events") if isinstance(inner, dict) else inner
    if not isinstance(document, list) or not all(isinstance(event, dict) for event in document):
        raise ReplaySourceError("not a Temporal history: it has no list of events")
    return document


def write_histories(
    destination: Path, histories: Iterable[History], rewriting: Rewriting, *, single: bool, overwrite: bool
) -> None:
    """No file is written or replaced until all are ready."""
    may_grow = rewriting.as_sample or rewriting.adds
    if destination.suffix == ".json" and single and not destination.is_dir() and not may_grow:
        [history] = histories
        write_history(destination, history, overwrite=overwrite)
        return
    if destination.is_dir() and not overwrite and any(destination.iterdir()):
        refuse_existing(destination)
    # A run that is given again takes its earlier name, which scrubbing may have changed.
    there = written_in(destination)
    earlier = there if rewriting.adds else {}
    is_new_sample = rewriting.as_sample and not rewriting.adds
    leaving = there.keys() if is_new_sample else there.keys() & map(run_in_name, rewriting.removes)
    with atomic_folder(
        destination, alone=rewriting.stands_alone, removing=[there[run].name for run in leaving]
    ) as draft:
        for history in histories:
            file = earlier.get(run_in_name(history.run_ids()[-1]))
            write_history(draft / (file.name if file else file_name(history)), history, overwrite=False)


def written_in(folder: Path) -> dict[str, Path]:
    """The files that are named as an export names them, by `run_in_name`."""
    named = ((re.fullmatch(r"[\w-]*_([0-9a-f-]{32,36})", file.stem), file) for file in folder.glob("*.json"))
    return {run[1]: file for run, file in named if run}


def run_in_name(run_id: str) -> str:
    return run_id if re.fullmatch(r"[0-9a-f-]{36}", run_id) else blake3(run_id.encode()).hexdigest(16)


def write_history(path: Path, history: History, *, overwrite: bool) -> None:
    document = WorkflowHistory("", history.events).to_json_dict()
    with atomic_write(path, overwrite=overwrite, private=True) as file:
        file.write(json.dumps(document, indent=2, sort_keys=True).encode() + b"\n")


def file_name(history: History) -> str:
    """Ids are the user's text, so only a harmless part of them reaches the name."""
    run_id = run_in_name(history.run_ids()[-1])
    words = re.findall(r"[A-Za-z0-9]+", history.start.workflow_id or history.start.workflow_type.name)
    return f"{'-'.join(words)[:_NAME_CHARACTERS]}_{run_id}.json"
