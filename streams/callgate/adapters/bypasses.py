"""How an adapter refuses what would bypass the gate."""

from collections.abc import Collection, Iterable

from callgate.errors import UsageError


def names_in(allowed: Collection[str]) -> Collection[str]:
    """A bare string is one name, and not all that it contains."""
    return [allowed] if isinstance(allowed, str) else allowed


def refuse_bypasses(bypasses: Iterable[tuple[str, str]], allowed: Collection[str]) -> None:
    """Each bypass is a name and the reason why the gate would not see it."""
    if found := {name: why for name, why in bypasses if name not in names_in(allowed)}:
        raise UsageError(
            f"the gate would be bypassed: {'; '.join(f'{name} {why}' for name, why in found.items())}. "
            f"Remove it, or leave it unguarded with unsafe_allow={list(found)}"
        )


def overrides(thing: object, package: str, *methods: str) -> bool:
    """Whether code from outside the framework's package has taken over one of these methods."""
    return any(not getattr(thing, method).__module__.startswith(f"{package}.") for method in methods)
