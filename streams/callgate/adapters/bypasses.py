"""Refuses the tools and settings that would bypass the gate."""

from collections.abc import Collection, Iterable

from callgate.errors import UsageError


def names_in(allowed: Collection[str]) -> Collection[str]:
    """Return `unsafe_allow` as a collection. A bare string is one name, so that `in` does not match its substrings."""
    return [allowed] if isinstance(allowed, str) else allowed


def refuse_bypasses(bypasses: Iterable[tuple[str, str]], allowed: Collection[str]) -> None:
    """Raise UsageError unless each bypass is allowed. A bypass is a name and why the gate would not see it."""
    if found := {name: why for name, why in bypasses if name not in names_in(allowed)}:
        raise UsageError(
            f"the gate would be bypassed: {'; '.join(f'{name} {why}' for name, why in found.items())}. "
            f"Remove it, or leave it unguarded with unsafe_allow={list(found)}"
        )


def overrides(thing: object, package: str, *methods: str) -> bool:
    """Whether code from outside the framework's package has taken over one of these methods."""
    return any(not getattr(thing, method).__module__.startswith(f"{package}.") for method in methods)
