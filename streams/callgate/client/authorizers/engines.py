"""Policy engines that you run yourself: OPA and Cerbos."""

import os
from collections.abc import Sequence
from urllib.parse import quote

from callgate.client.authorizers.question import Question, Veto
from callgate.client.authorizers.service import Service
from callgate.errors import UsageError


class Opa(Service):
    """The Data API: the question is the `input`, and `rule`, such as "callgate/allow", must be true."""

    def __init__(self, url: str = "http://127.0.0.1:8181", *, rule: str = "callgate/allow", token: str = "") -> None:
        super().__init__(url, token and f"Bearer {token}")
        segments = rule.strip("/").split("/") if "/" in rule else rule.removeprefix("data.").split(".")
        if {"", ".", ".."} & set(segments):
            raise UsageError("an OPA rule is named by its package and name, as in callgate/allow")
        self._path = "/v1/data/" + "/".join(quote(segment, safe="") for segment in segments)

    async def __call__(self, question: Question) -> bool:
        # Otherwise a built-in function that fails only makes its rule undefined, and `not deny` true.
        answer = await self._post(f"{self._path}?strict-builtin-errors=true", {"input": vars(question)})
        return self._boolean(answer, "result")


class Cerbos(Service):
    """CheckResources: may the user, with `roles`, do the tool as an action on a resource of `kind`?"""

    def __init__(
        self, url: str = "http://127.0.0.1:3592", *, kind: str = "tool", roles: Sequence[str] = ("agent",)
    ) -> None:
        super().__init__(url)
        self._kind, self._roles = kind, [roles] if isinstance(roles, str) else list(roles)

    async def __call__(self, question: Question) -> bool:
        # Cerbos does not echo the principal. An id that is used once ties its answer to this request.
        request, resource = os.urandom(16).hex(), {"kind": self._kind, "id": question.resource or question.tool}
        about = {"principal": question.principal, "purpose": question.purpose, "scope": question.scope}
        body = {
            "requestId": request,
            "principal": {"id": question.user, "roles": self._roles, "attr": about},
            "resources": [{"resource": {**resource, "attr": question.args}, "actions": [question.tool]}],
        }
        match await self._post("/api/check/resources", body):
            case {"requestId": echo, "results": [{"resource": dict(named), "actions": dict(effects)} as result]} if (
                echo == request and resource.items() <= named.items() and question.tool in effects
            ):
                if result.get("validationErrors"):
                    raise Veto("Cerbos found that the attributes do not fit its schema")
                return bool(effects[question.tool] == "EFFECT_ALLOW")
        raise Veto("Cerbos's answer is not about this request, resource and action")
