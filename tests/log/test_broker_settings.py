import pytest

from callgate.errors import UsageError
from callgate.log.kafka.broker import Broker


def test_the_rest_comes_from_the_environment_and_a_password_turns_tls_on(monkeypatch):
    for name, value in {"SASL_MECHANISM": "PLAIN", "USERNAME": "bot", "PASSWORD": "hush", "CA_FILE": ""}.items():
        monkeypatch.setenv(f"CALLGATE_KAFKA_{name}", value)
    broker = Broker(address="kafka-0:9092, [::1]:9093")
    assert broker.hosts() == [("kafka-0", 9092), ("::1", 9093)]
    assert broker.options().items() >= {"security_protocol": "SASL_SSL", "sasl_plain_password": "hush"}.items()
    assert "hush" not in repr(broker)
    assert Broker(address="kafka-0:9092", tls=False).options()["security_protocol"] == "SASL_PLAINTEXT"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"address": bad}, "HOST:PORT") for bad in ("", "kafka", "kafka://a:1", "a:99999", "a..b:1")),
        ({"sasl_mechanism": "scram"}, "SASL_MECHANISM.*SCRAM-SHA-256"),
        ({"sasl_mechanism": "PLAIN"}, "USERNAME"),
        ({"sasl_mechanism": "OAUTHBEARER"}, "TOKEN_FILE"),
        ({"username": "bot"}, "would not be used"),
        ({"key_file": "key.pem"}, "CERT_FILE"),
        ({"ca_file": "ca.pem", "tls": False}, "TLS is off"),
        ({"ca_file": "missing.pem"}, "cannot load missing.pem"),
        ({"cert_file": "missing.pem"}, "cannot load missing.pem"),
    ],
)
def test_settings_that_cannot_work_are_named(settings, message):
    with pytest.raises(UsageError, match=message):
        Broker(**{"address": "kafka:9092", **settings}).options()
