"""One signed-in connection to one Kafka node. A sign-in that fails says why."""

import ssl
from typing import Any

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator

from callgate.errors import UsageError
from callgate.log.kafka.broker import ENV

Address = tuple[str, int]


class _StrictOAuthAuthenticator(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        # A refusal comes as a challenge (RFC 7628, 3.2.2), which aiokafka takes for success.
        if payload:
            raise errors.SaslAuthenticationFailed("the token is invalid or has expired")
        return await super().step(payload)


class NodeConnection(AIOKafkaConnection):  # type: ignore[misc]
    def authenticator_oauth(self) -> _StrictOAuthAuthenticator:
        return _StrictOAuthAuthenticator(sasl_oauth_token_provider=self._sasl_oauth_token_provider)

    def __del__(self) -> None:
        """Do nothing: the collector runs on any thread, and in forked children that share the socket."""


async def connect(address: Address, security: dict[str, Any]) -> NodeConnection:
    # Callers set their own deadlines.
    connection = NodeConnection(*address, client_id="callgate", request_timeout_ms=60_000, **security)
    where = f"Kafka at {address[0]}:{address[1]}"
    try:
        await connection.connect()
    except errors.SaslAuthenticationFailed as error:
        raise UsageError(
            f"{where} refused the sign-in ({error}); check {ENV}USERNAME and PASSWORD, or TOKEN_FILE"
        ) from error
    except (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError) as error:
        raise UsageError(
            f"{where} does not offer {security['sasl_mechanism']}; check the port and {ENV}SASL_MECHANISM"
        ) from error
    except (ssl.SSLError, errors.KafkaConnectionError) as error:
        cause = error if isinstance(error, ssl.SSLError) else error.__cause__
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
            raise UsageError(
                f"TLS with {where} failed ({cause}); check the port, {ENV}CA_FILE and CERT_FILE"
            ) from error
        raise
    return connection
