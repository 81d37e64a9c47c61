"""What a server fills in or caps before it records a command.

Servers differ in this, the SDK's test server above all, so a value as it was asked for is also right.
"""

from datetime import timedelta
from typing import Any

from lzreplay_adapters.temporal.commands import NO_TIME, Command, duration, search_attributes
from lzreplay_adapters.temporal.history import History

_TASK_TIMEOUT = timedelta(seconds=10)
_LONGEST_TASK_TIMEOUT = timedelta(minutes=2)
_LONGEST_DURATION = timedelta(days=100 * 365)
# What the test server, and servers before 1.5, record for no limit.
_FOREVER = timedelta(days=10 * 365)
# A server holds back a run that continues as new sooner than this after its own start.
_SHORTEST_RUN = timedelta(seconds=1)


def _tightest(*limits: timedelta) -> timedelta:
    """Zero means no limit."""
    return min(filter(None, limits), default=NO_TIME)


def _store(command: Command, name: str, value: Any, *others: Any) -> None:
    asked = command.fields[name]
    if value != asked or others:
        command.fields[name], command.also[name] = value, [asked, *others]


def as_stored(name: str, value: Any) -> Any:
    """A field's value, once it has been read, with the changes that a server makes to every command."""
    if isinstance(value, timedelta):
        return min(value, _LONGEST_DURATION)
    if name == "retry_policy" and value:
        return {part: as_stored(part, setting) for part, setting in value.items()}
    if name == "search_attributes":
        return {key: member for key, member in value.items() if member not in (None, [])}
    return value


def for_timer(command: Command) -> Command:
    _store(command, "duration", min(command.fields["duration"], _LONGEST_DURATION))
    return command


def for_activity(command: Command, history: History) -> Command:
    asked = command.fields
    whole = _tightest(asked["timeout.schedule_to_close"], duration(history.start.workflow_run_timeout))
    attempt = _tightest(asked["timeout.start_to_close"], whole)
    _store(command, "timeout.schedule_to_close", whole)
    _store(command, "timeout.start_to_close", attempt)
    _store(command, "timeout.schedule_to_start", _tightest(asked["timeout.schedule_to_start"], whole))
    _store(command, "timeout.heartbeat", min(asked["timeout.heartbeat"], attempt))
    return command


def for_nexus(command: Command, history: History) -> Command:
    asked = command.fields
    whole = _tightest(asked["timeout.schedule_to_close"], duration(history.start.workflow_run_timeout))
    _store(command, "timeout.schedule_to_close", whole)
    for name in asked.keys() & {"timeout.start_to_close", "timeout.schedule_to_start"}:
        _store(command, name, asked[name] and _tightest(asked[name], whole))
    return command


def for_child(command: Command) -> Command:
    execution = command.fields["timeout.workflow_execution"]
    _store(command, "timeout.workflow_execution", execution, execution or _FOREVER)
    _store_run_timeouts(command, execution, NO_TIME, _TASK_TIMEOUT)
    return command


def for_new_run(command: Command, history: History) -> Command:
    start, asked = history.start, command.fields
    _store(command, "type", asked["type"] or start.workflow_type.name)
    _store(command, "task_queue", asked["task_queue"] or start.task_queue.name)
    inherited = map(duration, (start.workflow_run_timeout, start.workflow_task_timeout))
    _store_run_timeouts(command, duration(start.workflow_execution_timeout), *inherited)

    memo, attributes = dict(start.memo.fields), search_attributes(start.search_attributes)
    memos = [dict(change.upserted_memo.fields) for change in history.attributes("WorkflowPropertiesModified")]
    upserts = [
        search_attributes(change.search_attributes)
        for change in history.attributes("UpsertWorkflowSearchAttributes")
    ]
    for name, first, changes in (("memo", memo, memos), ("search_attributes", attributes, upserts)):
        if not asked[name]:
            latest = first | {key: value for change in changes for key, value in change.items()}
            kept = {key: value for key, value in latest.items() if value.data not in (b"", b"null")}
            _store(command, name, kept, latest, first)

    for recorded in history.attributes("WorkflowExecutionContinuedAsNew"):
        backoff = duration(recorded.backoff_start_interval)
        if asked["backoff"] < backoff and (backoff <= _SHORTEST_RUN or start.cron_schedule):
            _store(command, "backoff", backoff)
    return command


def _store_run_timeouts(command: Command, execution: timedelta, run: timedelta, task: timedelta) -> None:
    """`run` and `task` apply where the command sets none."""
    run = _tightest(command.fields["timeout.workflow_run"] or run, execution)
    task = _tightest(command.fields["timeout.workflow_task"] or task, _LONGEST_TASK_TIMEOUT, run)
    _store(command, "timeout.workflow_run", run, run or _FOREVER)
    _store(command, "timeout.workflow_task", task)
