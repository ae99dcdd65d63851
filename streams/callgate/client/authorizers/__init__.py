"""Outside authorizers: approvers that are programs. One can veto a call, and can never grant one."""

from callgate.client.authorizers.engines import Cerbos, Opa
from callgate.client.authorizers.hosted import Arcade, WorkOS
from callgate.client.authorizers.poller import AuthorizerPoller
from callgate.client.authorizers.question import Authorizer, Question, Veto

__all__ = ["Arcade", "Authorizer", "AuthorizerPoller", "Cerbos", "Opa", "Question", "Veto", "WorkOS"]
