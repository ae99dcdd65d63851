"""Kafka's client quotas. A partition has one queue of events, so only the broker can keep a flood out of it."""

from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Float64, Int16, Int32, Schema, String

from callgate.errors import UsageError
from callgate.log.kafka.cluster import Cluster

# About 2,000 ordinary events a second. Kafka averages over ten seconds, so the largest payload still passes at once.
BYTE_RATE = 1024 * 1024

_TEXT = String("utf-8")
_ENTITY = ("entity", Array(("type", _TEXT), ("name", _TEXT)))


def quota(byte_rate: int = BYTE_RATE) -> dict[str, int]:
    """A user's quota on each broker. Reads are not metered, because a guard reads every verdict of its partition."""
    return {"producer_byte_rate": byte_rate, "request_percentage": 100}


# aiokafka has no AlterClientQuotas. This is version 0 of it.
class _Altered(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 49, 0
    SCHEMA = Schema(("throttle_time_ms", Int32), ("entries", Array(("code", Int16), ("message", _TEXT), _ENTITY)))


class _Alter(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 49, 0, _Altered
    SCHEMA = Schema(
        ("entries", Array(_ENTITY, ("ops", Array(("key", _TEXT), ("value", Float64), ("remove", Boolean))))),
        ("validate_only", Boolean),
    )


class _AlterClientQuotas(Request[_Alter]):  # type: ignore[misc]
    API_KEY = 49

    def __init__(self, user: str, values: dict[str, int]) -> None:
        self._entry = [("user", user)], [(key, float(value), False) for key, value in values.items()]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([self._entry], False)


async def set_quota(cluster: Cluster, user: str, values: dict[str, int]) -> None:
    response = await cluster.retry(partial(cluster.send_to_any, _AlterClientQuotas(user, values)))
    [(code, message, _)] = response.entries
    if code:
        raise UsageError(
            f"Kafka refused a quota for {user} ({errors.for_code(code).__name__}: {message}); "
            "sign in as a user who may alter the cluster's settings"
        )
