"""A grant: the guard's leave to run one tool, once, on arguments that are already fixed."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, Never, NoReturn, ParamSpec, TypeVar, final
from weakref import WeakKeyDictionary

from callgate.client.modes import WaitMode
from callgate.errors import NotPermitted

P = ParamSpec("P")
R = TypeVar("R")

Execute = Callable[[WaitMode], Awaitable[Any]]


@final
class Grant(Generic[P, R]):
    """Get one from `tool.request(...)` and spend it with `tool.execute(grant)`.

    The object holds nothing. Its authority is its identity, so an imitation or a copy has none.
    """

    __slots__ = ("__weakref__",)

    def __init__(self, _: Never, /) -> None:
        raise TypeError("only the guard makes a Grant")

    def __init_subclass__(cls) -> NoReturn:
        raise TypeError("Grant cannot be subclassed")

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise TypeError("a Grant cannot be copied or pickled")


_issued: WeakKeyDictionary[Grant[..., Any], tuple[object, Execute]] = WeakKeyDictionary()


def issue(tool: object, execute: Execute) -> Grant[..., Any]:
    grant: Grant[..., Any] = object.__new__(Grant)
    _issued[grant] = tool, execute
    return grant


def redeem(tool: object, grant: object) -> Execute:
    """This ties a grant to its tool. It is the gate that lets only one claim through, from however many processes."""
    if type(grant) is not Grant or _issued.get(grant, (None,))[0] is not tool:
        raise NotPermitted
    return _issued[grant][1]
