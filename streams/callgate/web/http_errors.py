"""Turns each exception into an HTTP status and a JSON body."""

import json
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from callgate import errors

# Only a 2xx ever lets a caller go on, so a client that checks no more than that is safe.
_CALL_ERRORS: dict[type[Exception], tuple[int, str]] = {
    errors.NotPermitted: (403, "not-permitted"),
    errors.MaskInArguments: (403, "not-permitted"),
    errors.ApprovalPending: (423, "approval-pending"),
    errors.Unavailable: (503, "unavailable"),
    errors.ResultWithheld: (409, "result-withheld"),
    errors.OutcomeUnknown: (409, "outcome-unknown"),
}


class HttpError(HTTPException):
    """A refusal of a request. `error` is a code for programs, and `field` names the input at fault."""

    def __init__(self, status: int, error: str, message: str, field: str = "") -> None:
        super().__init__(status, message, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
        self.error, self.field = error, field


def response_to(error: Exception) -> Response:
    match error:
        case HttpError():
            return _json(error.status_code, error.error, error.detail, error.headers, field=error.field)
        case HTTPException():
            code = {404: "not-found", 405: "method-not-allowed"}.get(error.status_code, "bad-request")
            return _json(error.status_code, code, error.detail, error.headers)
        case RequestValidationError():
            first = error.errors()[0]
            field = ".".join(part for part in first["loc"][1:] if isinstance(part, str))[:200] or first["loc"][0]
            return _json(422, "invalid", f"{field}: {first['msg']}", field=field)
        case errors.CallError():
            return _json(*_CALL_ERRORS[type(error)], str(error), runId=error.run, callId=error.call)
        case errors.Refused():
            return _json(409, error.code or "refused", str(error))
        case errors.UsageError() | ClientDisconnect():
            return _json(400, "bad-request", str(error))
    return _json(503, "unavailable", "the log cannot be used right now: try again, or ask an operator")


def install(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return response_to(error)

    for kind in (HTTPException, RequestValidationError, ClientDisconnect, errors.CallgateError):
        app.add_exception_handler(kind, handle)


def _json(status: int, error: str, message: str, headers: Mapping[str, str] | None = None, **more: str) -> Response:
    body = {"error": error, "message": message} | {name: value for name, value in more.items() if value}
    return Response(json.dumps(body), status, headers, "application/json")
