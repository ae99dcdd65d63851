"""Loads a policy from its text, or reports every problem that the text has.

Loading reads no file: all that it needs is in the `PolicySource`, which the ledger stores. Every name and type is
checked here, so that a misspelling is an error and never a rule that silently matches nothing.
"""

from collections.abc import Collection
from fnmatch import fnmatchcase

from callgate.errors import PolicyError, Problem
from callgate.policy import resources
from callgate.policy.cel.syntax import Node, parse
from callgate.policy.compiler import CONDITION, NUMBER, Compiler
from callgate.policy.contract_bindings import load_bindings
from callgate.policy.exceptions import check_exception
from callgate.policy.limits import CompiledLimit, meter_of
from callgate.policy.messages import quote, unknown
from callgate.policy.policy import Policy
from callgate.policy.policy_file import LimitSection, PolicyFile, RuleSection
from callgate.policy.rules import Rule
from callgate.policy.rulings import Limit, PolicySource, RequiredApproval
from callgate.policy.validation import FieldError, Problems
from callgate.policy.yamlfile import YamlFile
from callgate.records.times import DAY

MAX_WITHIN = 14 * DAY
MAX_FILINGS = 200_000


def load(source: PolicySource, *, accepted: bool = False) -> Policy:
    """Check and compile a policy. Raises PolicyError, and nothing else.

    A policy that a gate has `accepted` must keep its meaning when a later loader finds more to object to. So only what
    cannot be compiled at all stops it. CONTRIBUTING.md says how to add a check.
    """
    problems = Problems(YamlFile(source.text, source.file), accepted)
    try:
        policy = _Loader(problems.read(PolicyFile), problems).policy(source)
    except RecursionError:
        raise PolicyError(Problem(source.file, 1, "a schema or an expression is nested too deeply")) from None
    problems.raise_if_any()
    return policy


class _Loader:
    def __init__(self, file: PolicyFile, problems: Problems) -> None:
        self.file = file
        self.problems = problems
        self.compiler = Compiler(file, problems)
        self.tools = self.compiler.tools
        self.roles = self.compiler.roles
        self.limits: dict[str, Limit] = {}
        self._names: set[tuple[str, str]] = set()
        self._filings = 0

    def policy(self, source: PolicySource) -> Policy:
        file, problems = self.file, self.problems
        self._check_aliases()
        for index, rule in enumerate(file.rules):
            with problems.at("rules", index):
                self._add_rule(index, rule)
        for index, limit in enumerate(file.limits):
            with problems.at("limits", index):
                self._add_limit(index, limit)
        for name, facts in file.facts.items():
            problems.declared(("facts", name, "from"), "role", facts.writers, self.roles)
        for index, exception in enumerate(file.exceptions):
            with problems.at("exceptions", index):
                check_exception(exception)
                self._check_argument(exception.tool, exception.argument)
        for name, tool in self.tools.items():
            approvals = [rule for rule in tool.rules.all if rule.need and rule.unconditional and not rule.roles]
            if tool.clears and not approvals:
                advice = f"add an approve rule for {name} with no when, roles, resources or purposes"
                problems.add(("tools", name, "clears"), f"a label is cleared only with approval; {advice}")
        return Policy(
            name=file.name,
            expires=file.expires,
            principals={name: frozenset(roles or ()) for name, roles in file.principals.items()},
            tools=self.tools,
            limits=self.limits,
            fact_writers={name: frozenset(facts.writers) for name, facts in file.facts.items()},
            idle=file.runs.idle,
            grant_ttl=file.grant_ttl,
            resume_within=file.approvals.resume_within,
            max_pending=file.approvals.pending,
            aliases=file.aliases,
            exceptions=file.exceptions,
            protect=tuple(source.protect),
            observed_tools=frozenset(self._expand(file.observe.tools, "observe", "tools") if file.observe else ()),
            observed_until=file.observe.until if file.observe else 0,
            contracts=load_bindings(file, source, self.tools, self.roles, problems),
        )

    def _check_aliases(self) -> None:
        for alias, target in self.file.aliases.items():
            if not (resources.is_resource(alias) and resources.is_resource(target)):
                self.problems.add(("aliases", alias), f"an alias and its target each have {resources.FORM}")
            elif resources.resolve(self.file.aliases, alias) is None:
                self.problems.add(("aliases", alias), f"the alias {quote(alias)} leads back to itself")

    def _check_argument(self, tool: str, argument: str) -> None:
        if tool and tool not in self.file.tools:
            raise FieldError(unknown("tool", tool, self.file.tools), "tool")
        shapes = [spec.arguments.shape for name, spec in self.tools.items() if tool in ("", name)]
        if argument and shapes and not any(shape.child(argument) for shape in shapes):
            raise FieldError(
                unknown("argument", argument, [name for shape in shapes for name in shape.fields]), "argument"
            )

    def _expand(self, patterns: list[str], *path: str | int) -> list[str]:
        """The tools that names and globs stand for, less those that did not compile."""
        found: list[str] = []
        for index, pattern in enumerate(patterns):
            names = [pattern] if pattern in self.file.tools else []
            if "*" in pattern:
                self._spend(len(self.file.tools) // 10)
                names = [name for name in self.file.tools if fnmatchcase(name, pattern)]
            if not names:
                self.problems.add((*path, index), unknown("tool", pattern, self.file.tools))
            found += names
        return [name for name in dict.fromkeys(found) if name in self.tools]

    def _spend(self, filings: int) -> None:
        self._filings += filings
        if self._filings > MAX_FILINGS:
            self.problems.fail(("rules",), f"rules and limits name more than {MAX_FILINGS} tools and resources in all")
            self.problems.raise_if_any()

    def _name(self, noun: str, index: int, written: str) -> str:
        name = written or f"{noun}-{index + 1}"
        if (noun, name) in self._names:
            self.problems.add((f"{noun}s", index, "name"), f"another {noun} is named {quote(name)}")
        self._names.add((noun, name))
        return name

    def _add_rule(self, index: int, section: RuleSection) -> None:
        kinds = [kind for kind in ("allow", "deny", "approve") if getattr(section, kind)]
        if len(kinds) != 1:
            raise FieldError("a rule has exactly one of allow, deny and approve; start each rule with its own '-'")
        kind, name = kinds[0], self._name("rule", index, section.name)
        self.problems.declared(("rules", index, "roles"), "role", section.roles, self.roles)
        patterns = frozenset(resources.resolve(self.file.aliases, pattern) or "" for pattern in section.resources)
        tools = self._expand(getattr(section, kind), "rules", index, kind)
        self._spend(len(tools) * max(1, len(patterns), len(section.roles), len(section.purposes)))
        roles, purposes, need = frozenset(section.roles), frozenset(section.purposes), None
        with self.problems.at("rules", index):
            need = _need(section, name, self.roles)
        if not all(map(resources.is_pattern, patterns)):
            message = f"a pattern may end in /*, and before that has {resources.FORM}"
            self.problems.add(("rules", index, "resources"), message)
        for tool in tools:
            if patterns and self.file.tools[tool].resource is None:
                raise FieldError(f"{tool} has no `resource:`, so this rule would never match it", "resources")
            when = self.compiler.for_call(tool, section.when, CONDITION, "when", shared=len(tools) > 1)
            self.tools[tool].rules.add(Rule(kind, name, roles, patterns, purposes, when, need))

    def _add_limit(self, index: int, section: LimitSection) -> None:
        name, tools = self._name("limit", index, section.name), self._expand(section.tools, "limits", index, "tools")
        self._spend(len(tools))
        parts = (section.per, None, "per"), (section.sum, NUMBER, "sum"), (section.when, CONDITION, "when")
        compiled = {
            tool: [self.compiler.for_call(tool, *part, shared=len(tools) > 1, cost=True) for part in parts]
            for tool in tools
        }
        if not tools:
            return
        by_cost = section.sum is not None and parse(section.sum) == Node("ident", "cost")
        if (total := compiled[tools[0]][1]) and ("cost",) in total.paths and not by_cost:
            raise FieldError("write `sum: cost` alone, so that a reported cost can replace the estimate", "sum")
        limit = Limit(name, meter_of(section, frozenset(tools)), frozenset(tools), section.max, section.window, by_cost)
        if limit.meter not in self.limits or limit.maximum < self.limits[limit.meter].maximum:
            self.limits[limit.meter] = limit
            for tool, expressions in compiled.items():
                self.tools[tool].meters[limit.meter] = CompiledLimit(limit, *expressions)


def _need(section: RuleSection, name: str, roles: Collection[str]) -> RequiredApproval | None:
    if not section.approve:
        for key in sorted(section.model_fields_set & {"by", "quorum", "within"}):
            raise FieldError(f"{key} belongs to an approve rule, and would do nothing here", key)
        return None
    if not section.by:
        raise FieldError("an approve rule needs `by:`, the role that may approve")
    if section.by not in roles:
        raise FieldError(unknown("role", section.by, sorted(roles)), "by")
    if section.within > MAX_WITHIN:
        raise FieldError("within is at most 14d", "within")
    return RequiredApproval(name, section.by, section.quorum, section.within)
