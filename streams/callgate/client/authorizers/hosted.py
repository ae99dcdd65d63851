"""Hosted services: WorkOS and Arcade. Neither is sent a call's arguments."""

import os
from collections.abc import Mapping
from urllib.parse import quote

from callgate.client.authorizers.question import Question, Veto
from callgate.client.authorizers.service import Service
from callgate.errors import UsageError


class WorkOS(Service):
    """The authorization check: has the user's membership the tool's permission on the resource `TYPE/EXTERNAL_ID`?

    `users` maps users to organization membership ids, and `tools` maps tools to permission slugs.
    """

    def __init__(
        self,
        url: str = "https://api.workos.com",
        *,
        users: Mapping[str, str],
        tools: Mapping[str, str] | None = None,
        api_key: str = "",
    ) -> None:
        super().__init__(url, f"Bearer {_key(api_key, 'WORKOS_API_KEY')}")
        self._users, self._tools = users, tools or {}

    async def __call__(self, question: Question) -> bool:
        if not (membership := self._users.get(question.user)):
            raise Veto(f"no WorkOS membership is given for {question.user}")
        kind, _, external_id = question.resource.partition("/")
        if not external_id:
            raise Veto(f"WorkOS needs a resource TYPE/EXTERNAL_ID: give {question.tool} a `resource` in the policy")
        permission = self._tools.get(question.tool, question.tool)
        answer = await self._post(
            f"/authorization/organization_memberships/{quote(membership, safe='')}/check",
            {"permission_slug": permission, "resource_type_slug": kind, "resource_external_id": external_id},
        )
        return self._boolean(answer, "authorized")


class Arcade(Service):
    """Tool authorization: has the user completed it for this tool? `users` and `tools` map names to Arcade's."""

    def __init__(
        self,
        url: str = "https://api.arcade.dev",
        *,
        users: Mapping[str, str] | None = None,
        tools: Mapping[str, str] | None = None,
        api_key: str = "",
    ) -> None:
        super().__init__(url, _key(api_key, "ARCADE_API_KEY"))
        self._users, self._tools = users or {}, tools or {}

    async def __call__(self, question: Question) -> bool:
        user, tool = self._users.get(question.user, question.user), self._tools.get(question.tool, question.tool)
        answer = await self._post("/v1/tools/authorize", {"tool_name": tool, "user_id": user})
        if answer.get("user_id") not in (None, user):  # the API makes this field optional
            raise Veto("Arcade's answer is about another user")
        if answer.get("status") != "completed":
            raise Veto(f"{user} has not completed Arcade's authorization for {tool}")
        return True


def _key(given: str, variable: str) -> str:
    if key := (given or os.environ.get(variable, "")).strip():
        return key
    raise UsageError(f"set {variable} to the service's API key")
