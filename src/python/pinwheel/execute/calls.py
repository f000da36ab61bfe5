"""Actions that are one call of a function, for work that no other action shares.

mypy checks their arguments against the function's own signature.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Callable, TypeVar

from pinwheel.execute.scheduler import Action, Scheduler
from pinwheel.execute.session import Session

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec  # pants: no-infer-dep

    _P = ParamSpec("_P")

_T = TypeVar("_T")


def call(
    function: Callable[Concatenate[Scheduler, _P], _T], *args: _P.args, **named: _P.kwargs
) -> Action[_T]:
    """An action that calls a function which asks the scheduler for other actions."""
    return _Call(function, args, named)


def job(
    description: str,
    function: Callable[Concatenate[Session, _P], _T],
    *args: _P.args,
    **named: _P.kwargs,
) -> Action[_T]:
    """An action that calls a function which does the work itself.

    Without a description, nobody is told of it.
    """
    return _Job(description, function, args, named)


@dataclass(frozen=True, eq=False)
class _Call(Action[_T]):
    function: Callable[..., _T]
    args: Sequence[object]
    named: Mapping[str, object]

    def run(self, scheduler: Scheduler) -> _T:
        return self.function(scheduler, *self.args, **self.named)


@dataclass(frozen=True, eq=False)
class _Job(Action[_T]):
    description: str
    function: Callable[..., _T]
    args: Sequence[object]
    named: Mapping[str, object]

    def run(self, scheduler: Scheduler) -> _T:
        description = self.description or self.function.__name__
        with scheduler.job(description, is_shown=bool(self.description)) as session:
            return self.function(session, *self.args, **self.named)
