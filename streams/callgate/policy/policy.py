"""A loaded policy, which judges calls and reviews results.

`Policy.judge` answers a call with a `Ruling`, and `Policy.review` answers a result with a `Review`. Neither changes any
state: the gate applies the approvals, charges and facts that they name. Both depend only on their arguments, with no
I/O and no clock, so a replay gets the same answers.

A call needs an allow rule, any deny rule overrides that, and approve rules only add conditions. An expression that
cannot be evaluated refuses the call. Any finding of inspection (`screening.py`) refuses it too.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct

from callgate.policy import resources
from callgate.policy.cel.expression import Activation
from callgate.policy.cel.shapes import EvaluationError, Undetermined
from callgate.policy.contract_bindings import Binding
from callgate.policy.exceptions import refusal_for
from callgate.policy.facts import FactRecorder, keys_of, unwrap
from callgate.policy.messages import quote
from callgate.policy.policy_file import BoundsSection, ExceptionSection
from callgate.policy.rules import Rule
from callgate.policy.rulings import Charge, Limit, NewFact, Review, Ruling, RunContext
from callgate.policy.tools import ToolPolicy
from callgate.records.ledger import PayloadFinding
from callgate.records.messages import Message, message
from callgate.records.payload import Document, read
from callgate.records.reasons import CodedReason, reason

_UNKNOWN_TOOL = reason("unknown-tool")
_DERIVED = message("cel/resource-or-cost")


class Policy(Struct, kw_only=True, eq=False, dict=True):
    """A compiled policy, made by `load`. Times are in microseconds."""

    name: str
    expires: int | None
    principals: dict[str, frozenset[str]]
    tools: dict[str, ToolPolicy]
    limits: dict[str, Limit]  # by meter
    fact_writers: dict[str, frozenset[str]]
    idle: int
    grant_ttl: int
    resume_within: int
    max_pending: int
    aliases: dict[str, str]
    exceptions: list[ExceptionSection]
    protect: tuple[str, ...]
    observed_tools: frozenset[str]
    observed_until: int
    contracts: list[Binding]

    @cached_property
    def records(self) -> dict[str, list[FactRecorder]]:
        """The records that write each fact set."""
        found: dict[str, list[FactRecorder]] = {}
        for tool in self.tools.values():
            for record in tool.records:
                found.setdefault(record.name, []).append(record)
        return found

    def observed(self, tool: str, now: int) -> bool:
        """Whether the tool is only observed at this time, so that it runs whatever the ruling."""
        return now < self.observed_until and tool in self.observed_tools

    def could_allow(self, roles: Iterable[str], tool: str) -> bool:
        """Whether some call of the tool might be allowed, whatever the conditions say."""
        rules = self._rules_for(frozenset(roles), tool)
        denied = any(rule.kind == "deny" and rule.unconditional for rule in rules)
        return not denied and any(rule.kind == "allow" for rule in rules)

    def resources_for(self, roles: Iterable[str], tools: Iterable[str]) -> list[str] | None:
        """The patterns of the allow rules, or None if one has none. A tool without a resource adds nothing."""
        held = frozenset(roles)
        named = [tool for tool in tools if tool in self.tools and self.tools[tool].resource]
        allows = [rule for tool in named for rule in self._rules_for(held, tool) if rule.kind == "allow"]
        if not named or not all(rule.resources for rule in allows):
            return None
        return sorted({pattern for rule in allows for pattern in rule.resources})

    def canonical(self, resource: str) -> str:
        """A resource or pattern with its aliases resolved. If they never end it is empty, which nothing covers."""
        return resources.resolve(self.aliases, resource) or ""

    def judge(self, tool: str, args: Document, findings: Sequence[PayloadFinding], run: RunContext) -> Ruling:
        """Rule on one call, given what inspection found in it. The call is blocked if the ruling holds any refusal."""
        # 1. Credentials come first and end the matter. The arguments are masked, so they are not what the tool gets.
        spec = self.tools.get(tool)
        if findings and (caught := [each for each in findings if each.check == "credential"]):
            refusals = [refusal_for(each, tool, spec.arguments.shape.fields if spec else ()) for each in caught]
            return Ruling(refusals if spec else [_UNKNOWN_TOOL, *refusals], [])
        # 2. Nothing is evaluated on arguments that do not have their declared types.
        if spec is None:
            return Ruling([_UNKNOWN_TOOL], [])
        value = args.value
        if not spec.arguments.is_valid(value):
            return Ruling([CodedReason("schema", "", spec.arguments.fault(value, "args").encoded())], [])
        ruling = Ruling([], [])
        if findings:  # whether a mask refuses the call depends on the run, so the gate rules on those
            ruling.refusals += [refusal_for(each, tool, value) for each in findings if each.check != "masked-value"]
        if spec.kept is None:
            ruling.kept = args.raw
        elif spec.kept:
            ruling.kept = _only(spec.kept, value)
        # 3. The rules, then what the gate must apply to its state.
        activation = Activation(run, value, len(args.raw))
        where = ""
        try:
            if spec.resource or spec.cost:
                self._derive(spec, activation)
                ruling.resource = activation.resource or ""
            _apply_rules(spec, activation, ruling)
            for meter in spec.meters.values():
                where = meter.limit.name
                if charge := meter.charge(activation):
                    ruling.charges.append(charge)
            for name, expression in spec.spends:
                where = f"spends {name}"
                ruling.spends += _spends(name, keys_of(expression.value(activation)))
        except EvaluationError as error:
            ruling.refusals.append(reason("evaluation/expression", where or _DERIVED, error.message, rule=where))
        return ruling

    def review(
        self,
        tool: str,
        result: Document,
        kept: bytes,
        run: RunContext,
        *,
        size: int,
        elapsed: int,
        cost: Decimal | None,
    ) -> Review:
        """Find the reasons to withhold a successful call's result, and the facts that it gives.

        `result` has its credentials masked, so what is judged, quoted and remembered is what the model would see.
        `size` is its length before that, and `kept` is the ruling's copy of the arguments.
        """
        review = Review([])
        spec = self.tools.get(tool)
        if spec is None:
            review.refusals.append(_UNKNOWN_TOOL)
            return review
        if spec.bounds:
            review.refusals += _beyond(spec.bounds, size, elapsed, cost)
        if not review.refusals and (spec.returns or spec.target or spec.records):
            try:
                self._review_content(spec, result, kept, run, review)
            except EvaluationError as error:
                if spec.returns or spec.target:
                    review.refusals.append(reason("evaluation/result", error.message))
                else:
                    review.facts = self.unread(tool, kept, run)
        return review

    def unread(self, tool: str, kept: bytes, run: RunContext) -> list[NewFact]:
        """Return the unknown facts and gaps that stand in for the facts of a result that was not read."""
        activation = Activation(run, read(kept) if kept else {}, len(kept))
        return [fact for record in self.tools[tool].records for fact in record.unread(activation)]

    def charges(self, tool: str, args: Document, run: RunContext, limits: Iterable[Limit]) -> list[Charge]:
        """Work out a past call's charges under these limits. One that cannot be evaluated is left out."""
        spec = self.tools.get(tool)
        if spec is None or type(args.value) is not dict:
            return []
        activation = Activation(run, args.value, len(args.raw))
        with suppress(EvaluationError):
            self._derive(spec, activation)
        found = []
        for limit in limits:
            with suppress(EvaluationError):
                if (meter := spec.meters.get(limit.meter)) and (charge := meter.charge(activation)):
                    found.append(charge)
        return found

    def _rules_for(self, roles: frozenset[str], tool: str) -> list[Rule]:
        return [rule for rule in self.tools[tool].rules.all if rule.binds(roles)] if tool in self.tools else []

    def _derive(self, spec: ToolPolicy, activation: Activation) -> None:
        """Evaluate the call's resource and cost, and store them in the activation."""
        if spec.resource:
            written = spec.resource.value(activation)
            name = self.canonical(written) if type(written) is str else ""
            if not resources.is_resource(name):
                raise EvaluationError("cel/not-a-resource", quote(written), resources.MAX_LENGTH)
            activation.resource = name
        if spec.cost:
            activation.cost = spec.cost.amount(activation)

    def _review_content(self, spec: ToolPolicy, result: Document, kept: bytes, run: RunContext, review: Review) -> None:
        activation = Activation(run, read(kept) if kept else {}, len(kept) + len(result.raw), result=result.value)
        if spec.parse:
            activation.result = unwrap(result.value, spec.parse)
            activation.size += len(msgspec.json.encode(activation.result))
        if spec.returns and not spec.returns.is_valid(activation.result):
            wrapped = type(result.value) is str or (type(result.value) is dict and "content" in result.value)
            fault = spec.returns.fault(activation.result, "result")
            if wrapped and not spec.parse:
                fault = message("result-schema/wrapped", fault)
            review.refusals.append(CodedReason("result-schema", "", fault.encoded()))
        elif spec.target and not spec.target.holds(activation):
            review.refusals.append(reason("target", spec.target.explain(activation)))
        else:
            review.facts = [fact for record in spec.records for fact in record.facts_from(activation)]


def _apply_rules(spec: ToolPolicy, activation: Activation, ruling: Ruling) -> None:
    """Add what the deny, allow and approve rules say to the ruling, in that order."""
    denies, allows, approves = spec.rules.select(activation.run, ruling.resource)
    try:
        for rule in denies:
            if rule.when is None or rule.when.holds(activation):
                ruling.rules.append(rule.name)
                if rule.when:
                    ruling.refusals.append(reason("denied/condition", rule.when.explain(activation), rule=rule.name))
                else:
                    ruling.refusals.append(reason("denied/caller", _caller(activation), rule=rule.name))
                return
        doubts = []
        for rule in allows:
            try:
                if rule.when is None or rule.when.holds(activation):
                    ruling.rules.append(rule.name)
                    break
            except Undetermined as doubt:
                doubts.append(CodedReason("fact-unknown", rule.name, doubt.message.encoded()))
        else:
            ruling.refusals += _why_not_allowed(spec, allows, activation) + doubts[:1]
            return
        for rule in approves:
            if rule.need and (rule.when is None or rule.when.may_hold(activation)):
                ruling.rules.append(rule.name)
                ruling.needs.append(rule.need)
    except EvaluationError as error:
        text = rule.when.explain(activation) if rule.when else ""
        code = "fact-unknown" if isinstance(error, Undetermined) else "evaluation"
        detail = message("evaluation/expression", text, error.message)
        ruling.refusals.append(CodedReason(code, rule.name, detail.encoded()))


def _why_not_allowed(spec: ToolPolicy, allows: list[Rule], activation: Activation) -> list[CodedReason]:
    tried = [reason("no-allow/condition", r.when.explain(activation), rule=r.name) for r in allows[:3] if r.when]
    return tried or [reason("no-allow/caller", spec.name, _caller(activation))]


def _only(names: frozenset[str], args: dict[str, Any]) -> bytes:
    return msgspec.json.encode({name: args[name] for name in sorted(names) if name in args})


def _spends(name: str, keys: list[str]) -> list[tuple[str, str]]:
    if len(set(keys)) < len(keys):
        raise EvaluationError("cel/spent-twice")
    return [(name, key) for key in keys]


def _caller(activation: Activation) -> list[Message]:
    parts = [message("caller/roles", quote(sorted(activation.run.roles)))]
    if activation.resource:
        parts.append(message("caller/resource", quote(activation.resource)))
    return [*parts, message("caller/purpose")] if activation.run.purpose else parts


def _beyond(bounds: BoundsSection, size: int, elapsed: int, cost: Decimal | None) -> list[CodedReason]:
    measures = {
        "bounds/size": (size, bounds.size),
        "bounds/time": (elapsed, bounds.time),
        "bounds/cost": (cost, bounds.cost),
    }
    return [
        reason(id, str(value), str(bound), rule=id.partition("/")[2])
        for id, (value, bound) in measures.items()
        if value is not None and bound is not None and value > bound
    ]
