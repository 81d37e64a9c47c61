"""What the corpus asks of the user's code."""

import inspect
import uuid
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sized
from datetime import timedelta
from numbers import Number
from typing import Any, Protocol

from lzreplay._base.user_code import describe_failure
from lzreplay.errors import ReplaySubjectError


class Rejected(Exception):
    """Raised by `Run.submit` to refuse a submission. `reason` is a code that is never renamed."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class IdSource:
    """Ids that count from 1, so that every run of a fixture gets the same ones.

    Each kind has its own counter: drawing one more game id does not change a seed. Recorded outcomes
    depend on these values, so they are as permanent as the file format.
    """

    def __init__(self) -> None:
        self._drawn: Counter[str] = Counter()

    def new_game_id(self) -> str:
        return f"game-{self._next('game')}"

    def new_seed(self) -> str:
        return f"seed-{self._next('seed')}"

    def new_uuid(self) -> uuid.UUID:
        return uuid.UUID(int=self._next("uuid"), version=4)

    def _next(self, kind: str) -> int:
        self._drawn[kind] += 1
        return self._drawn[kind]


class Run(Protocol):
    # Inherited by a subclass that misspells it, this empty method would accept everything.
    @abstractmethod
    def submit(self, action_id: str, params: Mapping[str, Any]) -> None:
        """Carry out an action, or raise `Rejected`."""

    def status(self) -> str: ...

    def achievements(self) -> Iterable[str]: ...

    def terminal(self) -> object:
        """Which ending was reached, as JSON data. Ids only: an amount would flag every retuning."""


class Engine(Protocol):
    version: str

    def versions(self, campaign_id: str) -> Collection[str]:
        """The versions of this content that can be run. None at all means that it is withdrawn."""

    def start(self, config: Mapping[str, Any], version: str, ids: IdSource) -> Run: ...


EngineFactory = Callable[[], Engine] | Engine


def build_engine(factory: EngineFactory) -> Engine:
    """Call a factory, or take an engine as it is."""
    engine: Any = factory
    # Other commands take the application itself, and merely building one writes to its real store.
    lineage = (engine if isinstance(engine, type) else type(engine)).__mro__
    if any(cls.__module__.startswith("eventsourcing.") for cls in lineage):
        raise ReplaySubjectError(
            f"{lineage[0].__name__} is not an engine. Wrap the application class in "
            "lzreplay.oracle.application.ApplicationEngine, and name that."
        )
    if isinstance(engine, type) or (callable(engine) and not hasattr(engine, "start")):
        try:
            engine = engine()
        except (Exception, SystemExit) as error:
            raise ReplaySubjectError(f"cannot build the engine: {describe_failure(error)}") from error
    require_methods(engine, "an engine", "start")
    version = getattr(engine, "version", None)
    if not isinstance(version, str) or not version:
        raise ReplaySubjectError(f'the engine needs a `version` such as "1.4.0", and has {version!r}')
    built: Engine = engine
    return built


def require_methods(candidate: object, role: str, *names: str) -> None:
    if missing := [f"{name}()" for name in names if not callable(getattr(candidate, name, None))]:
        raise ReplaySubjectError(f"{type(candidate).__name__} is not {role}: it lacks {', '.join(missing)}")


def require_finished(returned: object, method: str) -> None:
    """Refuse a coroutine or a generator, which has not run and so would seem to accept everything."""
    if inspect.isawaitable(returned) or inspect.isgenerator(returned) or inspect.isasyncgen(returned):
        if inspect.iscoroutine(returned):
            returned.close()
        raise ReplaySubjectError(
            f"{method} returned a {type(returned).__name__} and so did none of its work. "
            "Make it a plain function, which may call asyncio.run()."
        )


def require_no_refusal(returned: object, method: str, advice: str) -> None:
    """Refuse a result that means "no", since it would be recorded as an acceptance."""
    # An (ok, reason) pair says it with its first member.
    answer = returned[0] if isinstance(returned, tuple) and returned else returned
    # A result object or numpy's bool may be false too. An amount of 0 or an empty list is only data.
    is_false = answer is not None and not isinstance(answer, Number | Sized | timedelta) and not answer
    if answer is False or is_false or isinstance(answer, BaseException):
        what = "False" if answer is False else f"{'a false' if is_false else 'a'} {type(answer).__name__}"
        raise ReplaySubjectError(f"{method} returned {what}, which would count as accepted. {advice}")
