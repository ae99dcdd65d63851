"""Outside authorizers: approvers that are programs. One can veto a call, and can never grant one."""

from callgate.client.authorizers.engines import Cerbos, Opa
from callgate.client.authorizers.hosted import Arcade, WorkOS
from callgate.client.authorizers.question import Authorizer, Question, Veto
from callgate.client.authorizers.runner import Runner

__all__ = ["Arcade", "Authorizer", "Cerbos", "Opa", "Question", "Runner", "Veto", "WorkOS"]
