"""The least access that each role needs from Kafka, and granting it to a user.

Identity comes from seals, never from ACLs. These only limit who can see values, or fill a topic with noise.
"""

from functools import partial
from typing import Literal, NamedTuple

from aiokafka import errors
from aiokafka.protocol.admin import CreateAclsRequest

from callgate.errors import UsageError
from callgate.log.kafka.broker import Broker
from callgate.log.kafka.cluster import Cluster
from callgate.log.kafka.quotas import BYTE_RATE, quota, set_quota
from callgate.log.kafka.topics import topic_names
from callgate.log.protocol import TOPICS, Topic


class RoleAccess(NamedTuple):
    """The topics that a role may read and write, and what else it may do in Kafka."""

    read: tuple[Topic, ...]
    write: tuple[Topic, ...] = ()
    groups: bool = False  # may join consumer groups named `<prefix>.*`
    settings: bool = False  # may see the topics' settings, as `doctor` does
    metered: bool = False  # gets a quota, so that it cannot crowd others out of `events`


ROLES: dict[str, RoleAccess] = {
    "agent": RoleAccess(read=("verdicts",), write=("events",), metered=True),
    "approver": RoleAccess(read=("verdicts", "calls"), write=("events",), metered=True),
    "executor": RoleAccess(read=("verdicts", "calls"), write=("events",), metered=True),
    "admin": RoleAccess(
        read=("verdicts", "calls", "ledger", "keys", "snapshots", "checkpoints", "artifacts"),
        write=("events", "keys"),
        settings=True,
    ),
    "auditor": RoleAccess(read=TOPICS, settings=True),
    "gate": RoleAccess(
        read=("events", "verdicts", "ledger", "checkpoints", "snapshots", "keys"),
        write=("verdicts", "ledger", "checkpoints", "snapshots", "keys"),
        groups=True,
    ),
    "correlator": RoleAccess(
        read=("ledger", "calls", "checkpoints", "snapshots", "keys"),
        write=("calls", "checkpoints", "snapshots", "keys"),
        groups=True,
    ),
    "assurance": RoleAccess(
        read=("ledger", "artifacts", "checkpoints", "snapshots", "keys"),
        write=("artifacts", "checkpoints", "snapshots", "keys"),
        groups=True,
    ),
}


class Acl(NamedTuple):
    resource: Literal["topic", "group"]
    name: str
    pattern: Literal["literal", "prefixed"]
    operation: Literal["Read", "Write", "DescribeConfigs"]


# As numbered in Kafka's protocol.
CODES = {"topic": 2, "group": 3, "literal": 3, "prefixed": 4, "Read": 3, "Write": 4, "DescribeConfigs": 10, "Allow": 3}


def acls(prefix: str, role: str) -> list[Acl]:
    if role not in ROLES:
        raise UsageError(f"{role!r} is not a role; choose from {', '.join(ROLES)}")
    names, access = topic_names(prefix), ROLES[role]
    return [
        *(Acl("topic", names[topic], "literal", "Read") for topic in access.read),
        *(Acl("topic", names[topic], "literal", "Write") for topic in access.write),
        *(Acl("topic", name, "literal", "DescribeConfigs") for name in names.values() if access.settings),
        *([Acl("group", f"{prefix}.", "prefixed", "Read")] if access.groups else []),
    ]


async def grant(broker: Broker, prefix: str, role: str, user: str, byte_rate: int = BYTE_RATE) -> None:
    """Add a role's ACLs and quota for a SASL user or a certificate's subject. Brokers apply them a moment later."""
    wanted, name = acls(prefix, role), user.removeprefix("User:")
    if name in ("", "*"):
        raise UsageError(f"{user!r} does not name one Kafka user; grant each user its role")
    async with Cluster(broker) as cluster:
        for resource, target, pattern, operation in wanted:
            request = CreateAclsRequest(
                CODES[resource], target, CODES[pattern], f"User:{name}", "*", CODES[operation], CODES["Allow"]
            )
            [(code, message)] = (await cluster.retry(partial(cluster.send_to_any, request))).creation_responses
            if code == errors.SecurityDisabled.errno:
                raise UsageError("Kafka has no authorizer, so ACLs mean nothing; set authorizer.class.name on it")
            if code:
                raise UsageError(
                    f"Kafka refused an ACL on {target} ({errors.for_code(code).__name__}: {message}); "
                    "sign in as a user who may alter the cluster"
                )
        if ROLES[role].metered:
            await set_quota(cluster, name, quota(byte_rate))
