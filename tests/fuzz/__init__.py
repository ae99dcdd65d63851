def targets():
    """Imported late, so that a fuzzer can instrument what they import."""
    from tests.fuzz import checks, files, wire  # noqa: F401
    from tests.fuzz.target import TARGETS

    return TARGETS
