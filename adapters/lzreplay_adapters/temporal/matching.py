"""Pair a replay's commands with the history's. What is left over has appeared or vanished."""

from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import zip_longest

from lzreplay_adapters.temporal.commands import Command, recorded_commands, still_open
from lzreplay_adapters.temporal.history import COMMAND_EVENTS, History

# A recorded command, and the replay's.
CommandPair = tuple[Command, Command]


class Matching:
    """Pairs commands off as the replay goes, since each checkpoint holds those of its own task.

    `idle` says that the run is open and has no task due, so no local activity is under way.
    """

    def __init__(self, history: History, *, idle: bool) -> None:
        self.history, self.idle = history, idle
        self.recorded = list(recorded_commands(history))
        self.issued: list[Command] = []
        self.pairs: list[CommandPair] = []
        self._not_yet_due = deque(self.recorded)
        self._due: dict[tuple[str, str], deque[Command]] = {}
        self._waiting: dict[tuple[str, str], list[Command]] = defaultdict(list)
        self._partners: dict[int, Command] = {}

    def add(self, commands: Iterable[Command]) -> None:
        for command in commands:
            self.issued.append(command)
            self._waiting[command.kind, command.key].append(command)

    def advance(self, task: int | None) -> list[CommandPair]:
        """Make the pairs that are complete once that task is over, or once all are."""
        while self._not_yet_due and (task is None or self._not_yet_due[0].task <= task):
            command = self._not_yet_due.popleft()
            self._due.setdefault((command.kind, command.key), deque()).append(command)
        pairs: list[CommandPair] = []
        for group, stored in list(self._due.items()):
            given, self._waiting[group] = self._waiting[group], []
            spare = len(given) - len(stored)
            for command in given:
                may_be_unsent = spare > 0 and (command.optional or command.cancels)
                if not stored or (may_be_unsent and not _same_moment(stored[0], command)):
                    spare -= 1
                    self._waiting[group].append(command)
                else:
                    self._partners[id(command)] = stored[0]
                    pairs.append((stored.popleft(), command))
            if not stored:
                del self._due[group]
        pairs.sort(key=lambda pair: pair[0].event_id)
        self.pairs += pairs
        return pairs

    def missing(self) -> list[Command]:
        left = (command for stored in self._due.values() for command in stored)
        return sorted(left, key=lambda command: command.event_id)

    def unexpected(self) -> list[Command]:
        left = [one for one in self.issued if id(one) not in self._partners and not one.optional]
        open_ids = {one.event_id for one in still_open(self.history, self.recorded)} if left else set()

        def is_sent(command: Command) -> bool:
            if not command.cancels:
                return command.kind != "local_activity" or self.idle
            # The core sends no cancellation for what has closed, or was never sent.
            started = self._partners.get(id(command.cancels))
            return started is not None and started.event_id in open_ids

        return list(filter(is_sent, left))

    def no_longer_awaited(self, recorded: Command, issued: Command) -> str | None:
        """The Replayer lets a command wait for its event, so it misses a wait that was removed."""
        if recorded.kind == "local_activity":
            return None
        between = reversed(self.history.names[issued.task : recorded.task])
        return next(
            (name for name in between if not name.startswith("WorkflowTask") and name not in COMMAND_EVENTS),
            None,
        )

    def first_mismatch(self) -> tuple[Command | None, Command | None]:
        """The first place at which the two sides, read in order, hold different commands."""
        sent = self._partners.keys() | set(map(id, self.unexpected()))
        # Local activities and updates are recorded when they end, and so out of order.
        unordered = ("local_activity", "update")
        sides = zip_longest(
            (command for command in self.recorded if command.kind not in unordered),
            (command for command in self.issued if id(command) in sent and command.kind not in unordered),
        )
        return next(
            ((a, b) for a, b in sides if not a or not b or _identity(a) != _identity(b)), (None, None)
        )


def _same_moment(recorded: Command, issued: Command) -> bool:
    same_target = recorded.fields.get("workflow_id") == issued.fields.get("workflow_id")
    return recorded.task <= issued.task and recorded.name == issued.name and same_target


def _identity(command: Command) -> tuple[object, ...]:
    # The Replayer does not mind where a signal or a cancellation goes.
    child_id = command.fields["workflow_id"] if command.kind == "child" else None
    name = "" if command.kind == "signal" else command.name
    return command.kind, name, command.key, command.fields.get("outcome"), child_id
