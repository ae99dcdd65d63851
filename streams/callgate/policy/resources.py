"""Resource names such as `table/acme/energy`, and patterns: a name, or a name followed by `/*`."""

from collections.abc import Iterable, Iterator, Mapping

MAX_LENGTH = 1024
MAX_ALIAS_STEPS = 32
FORM = f"at most {MAX_LENGTH} printable characters, with no '*' or '\\', and no segment that is empty, '.' or '..'"


def is_resource(name: str) -> bool:
    if len(name) > MAX_LENGTH or "*" in name or "\\" in name or not name.isprintable():
        return False
    fenced = f"/{name}/"
    return "//" not in fenced and "/./" not in fenced and "/../" not in fenced


def is_pattern(pattern: str) -> bool:
    return is_resource(pattern.removesuffix("/*"))


def parents(name: str) -> Iterator[str]:
    """The proper prefixes of a name that end on a whole segment, longest first."""
    while name := name.rpartition("/")[0]:
        yield name


def patterns_over(name: str) -> list[str]:
    """Every pattern that covers a resource or pattern."""
    return [name, *(parent + "/*" for parent in parents(name))]


def covers(patterns: Iterable[str], resource_or_pattern: str) -> bool:
    """Whether one of the patterns takes in all that the name stands for. Nothing covers a malformed name."""
    return is_pattern(resource_or_pattern) and not set(patterns_over(resource_or_pattern)).isdisjoint(patterns)


def resolve(aliases: Mapping[str, str], name: str) -> str | None:
    """Replace the longest aliased prefix until there is none. None if that does not end."""
    if not aliases or len(name) > MAX_LENGTH:
        return name
    for _ in range(MAX_ALIAS_STEPS):
        prefix = name if name in aliases else next((parent for parent in parents(name) if parent in aliases), None)
        if prefix is None:
            return name
        name = aliases[prefix] + name[len(prefix) :]
    return None
