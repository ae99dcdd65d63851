"""A loaded contract, and loading one. Its actions have the names that the gate knows the tools by."""

from collections.abc import Callable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec import Struct

from callgate.policy.cel.expression import Expression
from callgate.policy.cel.shapes import ANY, STRING, Shape
from callgate.policy.compiler import CONDITION, ExpectedType, expect
from callgate.policy.contract_file import ClaimSection, ContractBody, ContractFile, EvidenceSection
from callgate.policy.messages import quote, unknown
from callgate.policy.shorthand import within
from callgate.policy.tools import ToolPolicy
from callgate.policy.validation import FieldError, Problems
from callgate.policy.yamlfile import Path, YamlFile
from callgate.records.ledger import Decision

_RUN = Shape("map", dict.fromkeys(("id", "principal", "purpose", "request", "target"), STRING))


class EvidenceRule(Struct, eq=False):
    """Says which calls count as one named piece of a contract's evidence."""

    name: str
    action: str
    when: Expression | None
    output: Expression | None
    after: list[str]
    kept: list[tuple[str, ...]] = []  # the paths in its call that other evidence reads


class StatementRule(Struct, frozen=True):
    """A statement that an agent may make, and what must support it. A pattern's groups name the action's arguments."""

    patterns: list[Any]
    action: str
    evidence: str


class Contract(Struct, kw_only=True, eq=False):
    """What a run must and must not do, compiled."""

    name: str
    decisions: dict[str, Decision] | None  # None: it leaves that to the policy
    max_retries: int
    verification: bool
    required: list[str]
    required_evidence: list[str]
    ordering: list[tuple[str, str]]
    targets: dict[str, Expression] = {}
    evidence: dict[str, EvidenceRule] = {}
    claims: dict[str, StatementRule] = {}
    names: dict[str, str] = {}  # from every action as it is written to its tool
    tools: Mapping[str, ToolPolicy] = {}

    def decide(self, action: str) -> Decision:
        return "ALLOW" if self.decisions is None else self.decisions.get(action, "BLOCK")

    def reads(self, *path: str) -> bool:
        conditions = [*self.targets.values(), *(e for each in self.evidence.values() for e in (each.when, each.output))]
        return any(condition and path in condition.paths for condition in conditions)


def load_contract(
    text: str,
    file: str,
    tools: Mapping[str, ToolPolicy] | None = None,
    names: Mapping[str, str] = {},
    accepted: bool = False,
) -> Contract:
    """Load a contract from its own file. Raises PolicyError."""
    problems = Problems(YamlFile(text, file), accepted)
    contract = ContractLoader(problems.read(ContractFile), problems, (), tools, names).contract
    problems.raise_if_any()
    return contract


class ContractLoader:
    """Checks and compiles a contract. Without `tools` it stands alone, and its actions keep their names."""

    def __init__(
        self, body: ContractBody, problems: Problems, here: Path, tools: Mapping[str, ToolPolicy] | None,
        names: Mapping[str, str],
    ) -> None:  # fmt: skip
        self._body, self._tools, self._given = body, tools, names
        self._at: Callable[..., Any] = lambda *path: problems.at(*here, *path)
        self._shapes: dict[str, Shape] = {}
        needs = body.requirements
        self.contract = contract = Contract(
            name=body.name,
            decisions=None,
            max_retries=body.limits.max_retries,
            verification=needs.verification_required,
            required=[],
            required_evidence=list(dict.fromkeys(needs.required_evidence)),
            ordering=[],
            tools=tools or {},
        )
        self._declare()
        for index, action in enumerate(needs.required_actions):
            with self._at("requirements", "requiredActions", index):
                contract.required.append(self._usable(action))
        self._order()
        for action, text in body.target.items():
            with self._at("target", action):
                tool = self._usable(action)
                contract.targets[tool] = self._compile(tool, text, CONDITION)
        for name, section in body.evidence.items():
            with self._at("evidence", name):
                contract.evidence[name] = self._evidence(name, section)
        for index, name in enumerate(needs.required_evidence):
            # AgentGuard's form has names and no definitions. There, a name that means nothing fails the run.
            if body.evidence and name not in (*body.evidence, "verification"):
                problems.add(
                    (*here, "requirements", "requiredEvidence", index), unknown("evidence", name, body.evidence)
                )
        for name, claim in body.claims.items():
            with self._at("claims", name):
                contract.claims[name] = self._claim(claim)

    def _name(self, action: str) -> str:
        tool = self._given.get(action, action)
        if self._tools and tool not in self._tools and tool.startswith("mcp:"):
            server, _, bare = tool[4:].rpartition(":")
            tool = next((name for name in (f"{server}__{bare}", bare) if name in self._tools), tool)
        self.contract.names[action] = tool
        return tool

    def _declare(self) -> None:
        if (actions := self._body.actions) is None:
            return
        decisions = self.contract.decisions = {}
        # Where two actions are one tool, the stricter list has the last word.
        lists: tuple[tuple[str, list[str], Decision], ...] = (
            ("allow", actions.allow, "ALLOW"),
            ("approvalRequired", actions.approval_required, "APPROVAL_REQUIRED"),
            ("deny", actions.deny, "BLOCK"),
        )
        for key, listed, decision in lists:
            for index, action in enumerate(listed):
                with self._at("actions", key, index):
                    if action in self.contract.names:
                        raise FieldError(f"{quote(action)} is listed twice; an action stands in one list, once")
                    if "*" in action:
                        raise FieldError("an action is an exact name, and * matches nothing here")
                    decisions[self._name(action)] = decision

    def _usable(self, action: str) -> str:
        if self.contract.decisions is not None and action not in self.contract.names:
            raise FieldError(unknown("action", action, self.contract.names))
        tool = self._name(action)
        if self.contract.decide(tool) == "BLOCK":
            raise FieldError(f"{quote(action)} is denied, so no run can have done it")
        if self._tools is not None and tool not in self._tools:
            raise FieldError(
                f"{unknown('tool', action, self._tools)} (`names:` beside the contract maps an action to a tool)"
            )
        return tool

    def _order(self) -> None:
        graph: TopologicalSorter[str] = TopologicalSorter()
        pairs: dict[tuple[str, str], None] = {}
        for index, section in enumerate(self._body.ordering.before):
            with self._at("ordering", "before", index):
                pair = self._usable(section.action), self._usable(section.before)
                if pair in pairs:
                    raise FieldError("this pair is given twice")
                pairs[pair] = None
                graph.add(*pair)
        self.contract.ordering = list(pairs)
        with self._at("ordering", "before"):
            try:
                graph.prepare()
            except CycleError as cycle:
                raise FieldError(f"{quote(cycle.args[1][0])} would have to come before itself") from None

    def _variables(self, action: str) -> dict[str, Shape]:
        tool = self.contract.tools.get(action)
        return {
            "args": tool.arguments.shape if tool else ANY,
            "result": tool.returns.shape if tool and tool.returns else ANY,
        }

    def _compile(self, action: str, text: str, expected: ExpectedType | None, **extra: Shape) -> Expression:
        try:
            return expect(Expression(text, {**self._variables(action), "run": _RUN, **extra}, {}), expected)
        except RecursionError:
            raise FieldError("the expression is nested too deeply") from None

    def _evidence(self, name: str, section: EvidenceSection) -> EvidenceRule:
        with within("action"):
            action = self._usable(section.action)
        with within("after"):
            evidence = EvidenceRule(name, action, None, None, [self._usable(each) for each in section.after])
        printed = {} if section.output is None else {"output": ANY}
        if section.output is not None:
            with within("output"):
                evidence.output = self._compile(action, section.output, None)
        if section.when is not None:
            with within("when"):
                earlier = Shape("map", dict(self._shapes))
                evidence.when = self._compile(action, section.when, CONDITION, evidence=earlier, **printed)
        paths = evidence.when.paths if evidence.when else []
        if (printed or section.action == "sandbox:execute") and not any(path[0] == "args" for path in paths):
            raise FieldError("a program can print anything, so `when` must also check what was run, in args", "when")
        for path in paths:
            if path[0] == "evidence":
                if len(path) < 3:
                    raise FieldError("name a part of earlier evidence, as in evidence.lookup.result.id", "when")
                if path[1] in self.contract.evidence:
                    self.contract.evidence[path[1]].kept.append(path[2:])
        self._shapes[name] = Shape("map", self._variables(action) | printed)
        return evidence

    def _claim(self, section: ClaimSection) -> StatementRule:
        if not section.action and not section.evidence:
            raise FieldError("a claim needs `action:` or `evidence:`, which says what supports it")
        if section.evidence and section.evidence not in self._body.evidence:
            raise FieldError(unknown("evidence", section.evidence, self._body.evidence), "evidence")
        with within("action"):
            action = self._usable(section.action) if section.action else ""
        with within("patterns"):
            patterns = [_pattern(text) for text in section.patterns]
            shape = self._variables(action)["args"]
            for group in sorted(group for pattern in patterns for group in pattern.groupindex):
                if not action or not shape.child(group):
                    raise FieldError(f"the group {quote(group)} must be named for an argument of the claim's action")
        return StatementRule(patterns, action, section.evidence)


def _pattern(text: str) -> Any:
    """Compile a pattern with RE2, which takes time linear in the text whatever the pattern."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.case_sensitive, options.log_errors = False, False
    try:
        pattern = re2.compile(text, options)
    except re2.error:
        raise FieldError(f"{quote(text)} is not an RE2 pattern, which has no look-around or back-references") from None
    if pattern.search(""):
        raise FieldError(f"{quote(text)} matches any text at all")
    return pattern
