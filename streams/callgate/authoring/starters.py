"""The ready policies that ship with callgate."""

from callgate.authoring.case_runner import cases_path
from callgate.errors import UsageError
from callgate.files import read_text
from callgate.records.package_data import POLICIES


def starter_names() -> list[str]:
    return sorted(path.name.removesuffix(".test.yaml") for path in POLICIES.glob("*.test.yaml"))


def read_starter(name: str) -> tuple[str, str]:
    """The text of the policy, and of its cases."""
    if name not in starter_names():
        raise UsageError(f"there is no starter {name}: choose from {', '.join(starter_names())}")
    path = POLICIES / f"{name}.yaml"
    return read_text(path), read_text(cases_path(path))
