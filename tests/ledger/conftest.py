from tests.worker.conftest import kafka

__all__ = ["kafka"]
