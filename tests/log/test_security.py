"""TLS, SASL and ACLs, on a broker of this module's own with the authorizer on."""

import asyncio
import base64
import json
import secrets
import time

import pytest
import trustme
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError
from cryptography.hazmat.primitives import serialization as formats

from callgate.errors import LogUnavailable, UsageError
from callgate.log.kafka.acls import ROLES, grant
from callgate.log.kafka.broker import Broker
from callgate.log.kafka.diagnose import diagnose
from callgate.log.kafka.log import KafkaLog
from callgate.log.kafka.topics import create_topics, delete_topics
from callgate.log.protocol import TOPICS
from tests.support.broker import need_local_kafka
from tests.support.cluster import LocalCluster

pytestmark = pytest.mark.xdist_group("secured-kafka")

PREFIX = "secured"
PASSWORD = secrets.token_hex(8)
SIGN_INS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "certificate"]
MODULES = "org.apache.kafka.common.security"


def token(user, lifetime):
    """An unsigned JWT, which is what Kafka's built-in validator takes."""
    parts = [{"alg": "none"}, {"sub": user, "exp": int(time.time()) + lifetime}]
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


@pytest.fixture(scope="module")
def sign_in(tmp_path_factory):
    """Gives the `Broker` of a user. Each role has a user of its own name."""
    need_local_kafka()
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("agent.test", common_name="agent")
    client.private_key_and_cert_chain_pem.write_to_path(folder / "agent.pem")
    (folder / "server.pem").write_bytes(pkcs8(server.private_key_pem.bytes()) + server.cert_chain_pems[0].bytes())
    (folder / "token").write_text(token("agent", 3600) + "\r\n")
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in [*ROLES, "stranger"])
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # the plaintext listeners, for the node itself and for setting up
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:.*CN=([^,]*).*/$1/",
        "listener.name.mutual.ssl.client.auth": "required",
        "connection.failed.authentication.delay.ms": 0,
        "sasl.enabled.mechanisms": ",".join(SIGN_INS[:4]),
        **{
            f"listener.name.sasl.{mechanism}.sasl.jaas.config": f"{MODULES}.{module};"
            for mechanism, module in {
                "plain": f"plain.PlainLoginModule required {users}",
                "scram-sha-256": "scram.ScramLoginModule required",
                "scram-sha-512": "scram.ScramLoginModule required",
                "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="node"',
            }.items()
        },
    }
    scram = [f"--add-scram={mechanism}=[name=agent,password={PASSWORD}]" for mechanism in SIGN_INS[1:3]]
    with LocalCluster(1, settings, listeners={"SASL": "SASL_SSL", "MUTUAL": "SSL"}, format_options=scram) as cluster:

        def sign_in(user="agent", how="PLAIN", **changes):
            credentials = {
                "certificate": {"cert_file": folder / "agent.pem"},
                "OAUTHBEARER": {"sasl_mechanism": how, "token_file": folder / "token"},
            }.get(how, {"sasl_mechanism": how, "username": user, "password": PASSWORD})
            port = cluster.nodes[0].ports["MUTUAL" if how == "certificate" else "SASL"]
            return Broker(**{"address": f"127.0.0.1:{port}", "ca_file": folder / "ca.pem", **credentials, **changes})

        root = Broker(address=cluster.address)
        for role in ROLES:
            asyncio.run(grant(root, PREFIX, role, role))
        asyncio.run(create_topics(root, PREFIX, 1))  # once the node knows these, it knows the ACLs before them
        yield sign_in


def pkcs8(pem):
    key = formats.load_pem_private_key(pem, None)
    return key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption())


def reach(broker):
    """The topics that a user can read, and those that it can write."""
    log = KafkaLog(broker, PREFIX)

    def allowed(work):
        try:
            log.run(work)
        except UsageError as error:
            if "denied access" not in str(error):
                raise
            return False
        return True

    return (
        {topic for topic in TOPICS if allowed(log.read(topic, 0, 0)) and allowed(log.end(topic, 0))},
        {topic for topic in TOPICS if allowed(log.append(topic, 0, [(b"k", b"v", b"s")]))},
    )


def test_an_agent_writes_only_events_and_reads_only_verdicts_however_it_signs_in(sign_in):
    assert {how: reach(sign_in(how=how)) for how in SIGN_INS} == dict.fromkeys(SIGN_INS, ({"verdicts"}, {"events"}))


def test_each_role_reaches_just_what_its_table_says(sign_in):
    assert {role: reach(sign_in(role)) for role in ROLES} == {
        role: (set(rights.read), set(rights.write)) for role, rights in ROLES.items()
    }
    assert reach(sign_in("stranger")) == (set(), set())


def test_only_workers_join_groups_and_only_under_the_prefix(sign_in):
    async def joins(user, topic, group):
        consumer = AIOKafkaConsumer(f"{PREFIX}.{topic}", group_id=group, **sign_in(user).options())
        try:
            await consumer.start()
            return consumer.assignment() == {TopicPartition(f"{PREFIX}.{topic}", 0)}
        except GroupAuthorizationFailedError:
            return False
        finally:
            await consumer.stop()

    assert asyncio.run(joins("gate", "events", f"{PREFIX}.gate"))
    assert not asyncio.run(joins("gate", "events", "other.gate"))
    assert not asyncio.run(joins("agent", "verdicts", f"{PREFIX}.gate"))


def test_no_role_manages_topics_or_acls_and_an_admin_can_diagnose(sign_in):
    admin = sign_in("admin")
    for work in (create_topics(admin, "new", 1), delete_topics(admin, PREFIX), grant(admin, PREFIX, "gate", "admin")):
        with pytest.raises(UsageError, match=r"denied|refused"):
            asyncio.run(work)
    for user in ("admin", "auditor"):
        assert {each.setting for each in asyncio.run(diagnose(sign_in(user), PREFIX, 1))} == {"replication factor"}


def test_a_failed_sign_in_names_its_cause(sign_in, tmp_path):
    (tmp_path / "expired").write_text(token("agent", -3600))
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    for broker, error, message in [
        (sign_in(password=PASSWORD[::-1]), UsageError, "refused the sign-in"),
        (sign_in(how="SCRAM-SHA-512", password=PASSWORD[::-1]), UsageError, "refused the sign-in"),
        (sign_in(how="OAUTHBEARER", token_file=tmp_path / "expired"), UsageError, "has expired"),
        (sign_in(how="OAUTHBEARER", token_file=tmp_path / "missing"), UsageError, "cannot read a token"),
        (sign_in(ca_file=tmp_path / "other.pem"), UsageError, "certificate verify failed"),
        (
            sign_in(address=sign_in(how="certificate").address, cert_file=sign_in(how="certificate").cert_file),
            UsageError,
            "does not offer PLAIN",
        ),
        # The broker just hangs up on these, as it might when it stops.
        (sign_in(how="certificate", cert_file=None), (UsageError, LogUnavailable), "TLS"),
        (Broker(address=sign_in().address), LogUnavailable, "TLS and SASL_MECHANISM"),
    ]:
        log = KafkaLog(broker, PREFIX)
        with pytest.raises(error, match=message):
            log.run(log.end("verdicts", 0))


def test_granting_needs_a_role_one_user_and_an_authorizer(broker):
    for role, user, message in [
        ("root", "a", "not a role"),
        ("agent", "*", "one Kafka user"),
        ("agent", "a", "author"),
    ]:
        with pytest.raises(UsageError, match=message):
            asyncio.run(grant(Broker(address=broker), PREFIX, role, user))
