"""Settings that a library copied from the environment, which `prove` could otherwise not vary."""

import copy
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from lzreplay._base.patches import set_for_now
from lzreplay._base.user_code import is_user_frame


def read_through(stack: ExitStack, cls: Any, is_fixed: Callable[[Any, str], bool]) -> None:
    """When the user's code looks into an instance of this mapping, it gets what is varied in the environment.

    `is_fixed(instance, name)` says that the environment has no say in that setting.
    """
    real = dict(os.environ)

    def reading(method: Callable[..., Any]) -> Callable[..., Any]:
        def read(settings: Any, key: Any, /, *default: Any) -> Any:
            if isinstance(key, str) and is_user_frame(sys._getframe(1)) and not is_fixed(settings, key):
                value = os.environ.get(key)
                if value != real.get(key):
                    settings = copy.copy(settings)
                    settings.clear()
                    settings.update({} if value is None else {key: value})
            return method(settings, key, *default)

        return read

    for name in ("get", "__getitem__", "__contains__"):
        set_for_now(stack, cls, name, reading(getattr(cls, name)))
