"""What the gate remembers of one partition.

It grows with the open runs and the policy's windows, and not with history. Only `evolve` changes it. A snapshot is this
state as it stands, so what can be worked out from it (the timers, a loaded policy) is cached outside its fields.
"""

import logging
from collections.abc import Iterator
from functools import cached_property, lru_cache
from hashlib import blake2b, sha256

from msgspec import Struct, json

from callgate.errors import PolicyError
from callgate.policy.load import load
from callgate.policy.policy import Policy
from callgate.policy.rulings import UNKNOWN, PolicySource
from callgate.processors.gate.meter import Meter
from callgate.processors.gate.seen import CompactSet
from callgate.processors.gate.timers import Timers
from callgate.records.calls import Requirement
from callgate.records.ledger import CallState
from callgate.records.times import DAY

logger = logging.getLogger("callgate.gate")

# How long an ended run waits for evidence about a call that is not settled.
LATE_EVIDENCE = 30 * DAY
# How long the id of an ended run stays taken, where its caller chose it.
RUN_ID_RESERVED = 90 * DAY
# Roughly how many bytes of state one principal's runs, calls, facts and labels may take.
BUDGET = 256 * 1024 * 1024


class KeyHolder(Struct, frozen=True, array_like=True, gc=False):
    """The principal that a registered key belongs to, and the kinds of event that the key may sign."""

    principal: str
    kinds: frozenset[str]
    account: str  # whose budget its runs and facts count against
    custodian: str = ""


class TrackedCall(Struct, array_like=True, gc=False):
    """A call, without its arguments: whoever resumes or claims it sends them again."""

    tool: str
    content: bytes  # a digest of the tool and the argument bytes
    state: CallState = "none"
    deadline: int = 0
    hold: int = -1  # the entry that held it
    needs: tuple[Requirement, ...] = ()
    approvers: tuple[str, ...] = ()
    reserved: int = -1  # the entry under which its charges stand
    spent: tuple[tuple[str, str], ...] = ()  # the set and the concealed key of each fact that it spent
    labelled: tuple[tuple[str, int], ...] = ()  # the labels that its claim was the first to bring, and in which entry
    nonce: bytes = b""
    executor: str = ""
    resource: str = ""  # keyed digest
    kept: bytes = b""  # the arguments that the review of its result needs
    effect_reported: bool = False
    reconcile: int = 0  # how long its target has to report the effect
    attempt: str = ""  # under a contract: the keyed digest that it shares with its retries
    retry: bool = False
    approved_until: int = 0
    since: int = 0  # the time of its last entry


class TrackedFact(Struct, array_like=True, gc=False):
    """A fact's value, with the run that recorded it and the account that pays for it."""

    value: bytes | None  # None: the ledger's copy cannot be read. UNKNOWN: the fact may or may not hold.
    since: int
    until: int
    run: str
    account: str
    spent: bool = False

    def is_current(self, now: int) -> bool:
        return not self.until or now < self.until


class TrackedRun(Struct, array_like=True):
    """A run that is open, or has ended and may still get evidence."""

    id: str
    actor: str
    account: str
    idle: int
    deadline: int
    since: int
    purpose: str = ""
    on_behalf_of: str = ""
    read_only: bool = False
    parent: str = ""
    tools: list[str] = []
    resources: list[str] = []
    expires: int = 0
    children: set[str] = set()
    revoked: bool = False
    ending: bool = False  # it ends as soon as its executors are done
    executing: set[str] = set()  # once it is ending: its calls that are granted or running
    ended: bool = False
    values_lost: bool = False  # some of its values could not be read back
    report_by: int = 0  # until when a target may report an effect
    awaited: set[str] = set()  # the calls that succeeded, and whose effect is still to be reported
    overdue: bool = False  # the time for those reports is over
    calls: dict[str, TrackedCall] = {}
    unsettled: set[str] = set()
    aliases: dict[str, str] = {}  # the ids under which held calls were repeated
    joinable: dict[bytes, str] = {}  # by content: the calls that an identical request joins
    withdrawn_nonces: set[bytes] = set()  # of claims that their guards gave up
    cost: int = 0  # what it is charged to its account, in bytes
    # A root run keeps these for its whole family, because a parent and a child can tell each other anything.
    request: str = ""
    target: str = ""
    contract: int = -1  # its index among the contracts of `edition`
    edition: bytes = b""
    retries: dict[str, int] = {}  # by attempt, for calls that have failed
    members: set[str] = set()
    was_shown_mask: bool = False  # a result was passed on with a credential masked
    labels: dict[str, int] = {}  # the entry that last brought each
    facts: dict[str, dict[str, TrackedFact]] = {}


class UserDelegation(Struct, frozen=True, array_like=True, gc=False):
    """A user's delegation to a principal."""

    tools: list[str]
    resources: list[str]
    since: int
    expires: int


class ScopeState(Struct, array_like=True, dict=True):
    """The scope named "" holds what is deployment-wide: the default policy, and keys and freezes for all scopes."""

    policy: bytes = b""  # the payload of its PolicyChange
    policy_digest: bytes = b""
    policies: list[bytes] = []  # the `edition` of each one that it has had
    limits: dict[str, bool] = {}  # the meters of that policy, and whether each has its history yet
    keys: dict[bytes, KeyHolder] = {}
    key_counts: dict[str, int] = {}  # 0 for a principal whose keys were all revoked
    revoked: set[bytes] = set()
    frozen: set[tuple[str, str]] = set()  # principal, tool
    freezes: int = 0
    delegations: dict[str, dict[str, UserDelegation]] = {}  # by user, then by delegate
    runs: dict[str, TrackedRun] = {}
    used_run_ids: dict[int, tuple[int, str]] = {}  # the chosen ids of ended runs: until when, and on whose account
    held: dict[str, int] = {}  # by principal
    facts: dict[str, dict[str, TrackedFact]] = {}
    resource_labels: dict[str, list[str]] = {}  # by the resource's keyed digest
    meters: dict[str, Meter] = {}
    has_shown_mask: bool = False  # to any of its runs

    @cached_property
    def loaded(self) -> Policy | None:
        return compiled(self.policy)

    def chain(self, run: TrackedRun) -> list[TrackedRun]:
        """List the run and its ancestors, with the root last."""
        links = [run]
        while run.parent:
            run = self.runs[run.parent]
            links.append(run)
        return links

    def family(self, run: TrackedRun) -> Iterator[TrackedRun]:
        """Yield the run and its descendants, in no fixed order."""
        yield run
        for child in run.children:
            yield from self.family(self.runs[child])


class RetainedPolicy(Struct, array_like=True, dict=True):
    """A policy that is kept for the runs whose contracts it bound."""

    payload: bytes

    @cached_property
    def loaded(self) -> Policy | None:
        return compiled(self.payload)


class GateState(Struct, dict=True):
    """The whole state of one partition, after `size` entries."""

    size: int = 0
    time: int = 0
    # It keys the digests that stand for limit keys, fact keys and resources in public entries.
    secret: bytes = b""
    scopes: dict[str, ScopeState] = {}
    editions: dict[bytes, RetainedPolicy] = {}  # by digest
    seen: dict[int, CompactSet] = {}  # fresh events, by the second that they name
    recent_runs: dict[int, CompactSet] = {}  # ended runs whose dated ids are still fresh, by that second
    usage: dict[str, int] = {}  # by account
    last_allowed: dict[str, int] = {}  # by tool
    # clock.py explains these three.
    steps: list[tuple[int, int]] = []  # the times before and after each recent long step forward
    left_behind: list[tuple[int, int]] = []  # for each step back: the time that it left, and its size
    last_return: tuple[int, int] = (0, 0)  # the time of the last step that came back, and how far it moved things

    def __post_init__(self) -> None:
        self.scopes.setdefault("", ScopeState())

    @cached_property
    def timers(self) -> Timers:
        return Timers(self.scopes)

    def may_return(self, until: int) -> bool:
        """Say whether something that has expired would still hold, if the clock's step that expired it were wrong."""
        return any(before < until <= after and self.time < after + until - before for before, after in self.steps)

    def governing(self, scope: ScopeState) -> ScopeState:
        """Give the scope whose policy applies: this one if it has had a policy, or else the deployment's."""
        return scope if scope.policies else self.scopes[""]

    def policy(self, scope: ScopeState) -> Policy | None:
        return self.governing(scope).loaded

    def governing_of(self, name: str) -> ScopeState:
        """As `governing`, by name. A scope that has had no event yet is under the default policy too."""
        return self.governing(self.scopes.get(name) or self.scopes[""])

    def policy_of(self, name: str) -> Policy | None:
        return self.governing_of(name).loaded

    def has_key(self, scope: ScopeState, principal: str) -> bool:
        return bool(scope.key_counts.get(principal) or self.scopes[""].key_counts.get(principal))

    def had_key(self, scope: ScopeState, principal: str) -> bool:
        return principal in scope.key_counts or principal in self.scopes[""].key_counts

    def conceal(self, value: str) -> str:
        """Give the keyed digest that stands for a value in a public entry."""
        return blake2b(value.encode(), key=self.secret, digest_size=16).hexdigest()


@lru_cache(maxsize=16)
def compiled(payload: bytes) -> Policy | None:
    """Load a policy from its stored payload. One that is missing, or that does not load, allows nothing."""
    try:
        return load(json.decode(payload, type=PolicySource), accepted=True) if payload else None
    except PolicyError as error:
        logger.error("a policy on record does not load in this version, so calls under it are refused: %s", error)
        return None


def edition(source: PolicySource) -> bytes:
    """The same for the same words, wherever the file was."""
    return sha256(json.encode([source.text, sorted(source.files.items())])).digest()[:16]


def find_fact(scope: ScopeState, root: TrackedRun, name: str, concealed: str, now: int) -> TrackedFact | None:
    """Find a current fact. The scope's comes first, so that one spent for the scope cannot come back as a run's."""
    unknown = None
    for facts in (scope.facts, root.facts):
        fact = facts[name].get(concealed) if name in facts else None
        if fact and fact.is_current(now):
            if fact.value != UNKNOWN or fact.spent:
                return fact
            unknown = fact
    return unknown
