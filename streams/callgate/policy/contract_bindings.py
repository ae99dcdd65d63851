"""Chooses the contract that a run gets, by its roles and purpose.

The policy assigns roles, but an agent states its own purpose. So no choice of purpose leaves a run without a contract,
and no tool that changes anything can be reached under two contracts.
"""

from collections.abc import Mapping
from itertools import combinations

from msgspec import Struct

from callgate.errors import PolicyError
from callgate.policy.contract_file import BindingSection
from callgate.policy.contracts import Contract, ContractLoader, load_contract
from callgate.policy.messages import quote, unknown
from callgate.policy.policy_file import PolicyFile
from callgate.policy.rulings import PolicySource, RequiredApproval, Ruling
from callgate.policy.tools import ToolPolicy
from callgate.policy.validation import FieldError, Problems
from callgate.policy.yamlfile import YamlFile
from callgate.records.reasons import reason
from callgate.records.times import DAY


class Binding(Struct, frozen=True, eq=False):
    """A contract, with the roles and purposes whose runs it applies to. `by` is the role that approves for it."""

    index: int
    contract: Contract
    roles: frozenset[str]
    purposes: frozenset[str]
    by: str

    def apply(self, tool: str, ruling: Ruling) -> None:
        """Add the contract's decision to a ruling. A contract only ever narrows what the policy's rules allow."""
        rule, decision = f"contract {self.contract.name}", self.contract.decide(tool)
        if decision == "BLOCK":
            ruling.refusals.append(reason("contract-denied/tool", tool, rule=rule))
        elif decision == "APPROVAL_REQUIRED" and self.by:
            ruling.needs.append(RequiredApproval(rule, self.by, 1, DAY))
        elif decision == "APPROVAL_REQUIRED" and not ruling.needs:
            ruling.refusals.append(reason("contract-denied/no-approver", tool, rule=rule))
        else:
            return
        ruling.rules.append(rule)


def open_to(bindings: list[Binding], roles: frozenset[str]) -> list[Binding]:
    """Return the bindings that name one of the roles or, if there are none, those that name no role."""
    return [each for each in bindings if each.roles & roles] or [each for each in bindings if not each.roles]


def choose(bindings: list[Binding], purpose: str) -> Binding | None:
    named = (binding for binding in bindings if purpose in binding.purposes)
    return next(named, None) or next((binding for binding in bindings if not binding.purposes), None)


def files_named(text: str, file: str) -> list[str]:
    """The contract files that a policy's text names. What is wrong with the text is left for `load` to say."""
    try:
        data = YamlFile(text, file).data if "contracts" in text else None
    except PolicyError:
        return []
    sections = data.get("contracts") if isinstance(data, dict) else None
    names = (each.get("file") for each in sections if isinstance(each, dict)) if isinstance(sections, list) else ()
    return [name for name in names if isinstance(name, str) and name]


def load_bindings(
    file: PolicyFile, source: PolicySource, tools: Mapping[str, ToolPolicy], roles: set[str], problems: Problems
) -> list[Binding]:
    bindings = []
    for index, section in enumerate(file.contracts):
        problems.declared(("contracts", index, "roles"), "role", section.roles, roles)
        problems.declared(("contracts", index, "by"), "role", filter(None, [section.by]), roles)
        with problems.at("contracts", index):
            contract = _contract(section, index, source, tools, problems)
            bindings.append(Binding(index, contract, frozenset(section.roles), frozenset(section.purposes), section.by))
            _check_approvers(bindings[-1], tools)
    for held in dict.fromkeys(frozenset(each or ()) for each in file.principals.values()):
        reachable = open_to(bindings, held)
        for one, other in combinations(reachable, 2):
            with problems.at("contracts", other.index):
                _check_apart(one, other, reachable, held, tools)
    return bindings


def _contract(
    section: BindingSection, index: int, source: PolicySource, tools: Mapping[str, ToolPolicy], problems: Problems
) -> Contract:
    if bool(section.file) == bool(section.contract):
        raise FieldError("give either `file:`, a contract beside the policy, or `contract:`, one written here")
    for action, tool in section.names.items():
        if tool not in tools:
            raise FieldError(unknown("tool", tool, tools), "names", action)
    if section.contract:
        return ContractLoader(
            section.contract, problems, ("contracts", index, "contract"), tools, section.names
        ).contract
    if section.file not in source.files:
        raise FieldError(f"there is no file {quote(section.file)} beside the policy", "file")
    try:
        return load_contract(source.files[section.file], section.file, tools, section.names, problems.accepted)
    except PolicyError as error:
        problems.include(error)
        raise FieldError(f"{section.file} does not load", "file") from None


def _check_approvers(binding: Binding, tools: Mapping[str, ToolPolicy]) -> None:
    for name, tool in tools.items():
        needed = binding.contract.decide(name) == "APPROVAL_REQUIRED" and not binding.by
        if needed and not any(rule.need and rule.unconditional for rule in tool.rules.all):
            raise FieldError(f"the contract wants approval for {name}: add `by:` here, the role that may approve")


def _check_apart(
    one: Binding, other: Binding, every: list[Binding], roles: frozenset[str], tools: Mapping[str, ToolPolicy]
) -> None:
    names = f"{quote(one.contract.name)} and {quote(other.contract.name)}"
    if one.purposes & other.purposes or not (one.purposes or other.purposes):
        raise FieldError(f"{names} both bind the runs of roles {quote(sorted(roles))}; a run has one contract")
    taken = frozenset().union(*(binding.purposes for binding in every))

    def reaches(binding: Binding, tool: ToolPolicy) -> bool:
        allows = (rule for rule in tool.rules.all if rule.kind == "allow" and rule.binds(roles))
        return binding.contract.decide(tool.name) != "BLOCK" and any(
            not rule.purposes or (rule.purposes & binding.purposes if binding.purposes else rule.purposes - taken)
            for rule in allows
        )

    for tool in tools.values():
        if tool.effect != "read" and reaches(one, tool) and reaches(other, tool):
            raise FieldError(
                f"an agent states its own purpose, so it could use {tool.name} under the weaker of {names}: "
                "leave the tool out of one contract's actions, or give its allow rule `purposes:`"
            )
