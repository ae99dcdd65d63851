"""Where Kafka is and how to sign in to it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from callgate.errors import UsageError

if TYPE_CHECKING:
    import ssl

ENV = "CALLGATE_KAFKA_"
HOST_AND_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)):([0-9]{1,5})", re.ASCII)


class Broker(BaseSettings):
    """The settings for reaching Kafka. Any that is not passed comes from `CALLGATE_KAFKA_<NAME>`.

    Settings that cannot work raise `UsageError`.
    """

    model_config = SettingsConfigDict(env_prefix=ENV, frozen=True, env_ignore_empty=True, hide_input_in_errors=True)

    address: str  # host:port, or several with commas between
    tls: bool | None = None  # unless set, on whenever a certificate or a SASL mechanism is given
    ca_file: Path | None = None  # unless set, the system's authorities
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    username: str | None = None
    password: SecretStr | None = None
    token_file: Path | None = None  # read for each new connection, so that another process can renew it

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            faults = (f"{ENV}{str(fault['loc'][0]).upper()}: {fault['msg']}" for fault in error.errors())
            raise UsageError(f"fix the Kafka settings. {'; '.join(faults)}") from None
        self.hosts()
        if self.sasl_mechanism == "OAUTHBEARER":
            if not self.token_file:
                raise UsageError(f"OAUTHBEARER needs a token; set {ENV}TOKEN_FILE")
        elif self.sasl_mechanism:
            if not (self.username and self.password):
                raise UsageError(f"{self.sasl_mechanism} needs a user; set {ENV}USERNAME and {ENV}PASSWORD")
        elif self.username or self.password or self.token_file:
            raise UsageError(f"Kafka credentials are set but would not be used; set {ENV}SASL_MECHANISM")
        if self.key_file and not self.cert_file:
            raise UsageError(f"a TLS key needs its certificate; set {ENV}CERT_FILE")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise UsageError(f"certificates are set but TLS is off; unset them or {ENV}TLS")

    def hosts(self) -> list[tuple[str, int]]:
        hosts = []
        for part in self.address.split(","):
            found = HOST_AND_PORT.fullmatch(part.strip())
            if not found or not 0 < int(found[3]) < 65536:
                raise UsageError(f"{part!r} is not a broker's address; write HOST:PORT, such as localhost:9092")
            hosts.append((found[1] or found[2], int(found[3])))
        return hosts

    def options(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client."""
        return {"bootstrap_servers": [part.strip() for part in self.address.split(",")], **self.security()}

    def security(self) -> dict[str, Any]:
        """The part of `options` that a single connection takes."""
        tls = bool(self.ca_file or self.cert_file or self.sasl_mechanism) if self.tls is None else self.tls
        transport = "SSL" if tls else "PLAINTEXT"
        options: dict[str, Any] = {"security_protocol": f"SASL_{transport}" if self.sasl_mechanism else transport}
        if tls:
            options["ssl_context"] = self._tls_context()
        if self.sasl_mechanism:
            options["sasl_mechanism"] = self.sasl_mechanism
        if self.password:
            options |= {"sasl_plain_username": self.username, "sasl_plain_password": self.password.get_secret_value()}
        if self.token_file:
            from callgate.log.kafka.token_file import TokenFile

            options["sasl_oauth_token_provider"] = TokenFile(self.token_file, f"{ENV}TOKEN_FILE")
        return options

    def _tls_context(self) -> "ssl.SSLContext":
        import ssl

        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise UsageError(f"cannot load {self.ca_file}: {error}; set {ENV}CA_FILE to a PEM file") from error
        if self.cert_file:
            # Without a password OpenSSL would ask for one at the terminal.
            password = self.key_password.get_secret_value() if self.key_password else ""
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password)
            except OSError as error:
                raise UsageError(
                    f"cannot load {self.cert_file}: {error}; check {ENV}CERT_FILE, KEY_FILE and KEY_PASSWORD"
                ) from error
        return context
