from tests.adapters import quiet  # noqa: F401
