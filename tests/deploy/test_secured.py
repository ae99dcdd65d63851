"""Workers, ACLs and quotas on a broker with TLS, SASL and the authorizer on."""

import asyncio
import contextlib
import os
import secrets
import subprocess
from functools import partial

import pytest
import trustme
from aiokafka.protocol.admin import DescribeClientQuotasRequest
from aiokafka.protocol.produce import ProduceRequest
from msgspec.structs import replace

from callgate.client.credentials import read_credentials, write_secret
from callgate.log.kafka.acls import grant
from callgate.log.kafka.batches import pack
from callgate.log.kafka.broker import Broker
from callgate.log.kafka.cluster import Cluster
from callgate.log.kafka.diagnose import diagnose
from callgate.log.kafka.quotas import quota
from tests.deploy.support import ROOT, kafka_tools
from tests.log.test_security import MODULES, pkcs8
from tests.support.broker import admin_client, need_local_kafka
from tests.support.cluster import LocalCluster
from tests.support.expect import works
from tests.support.workers import Worker
from tests.support.world import World, eventually
from tests.worker.support import POLICY, SMALL

pytestmark = pytest.mark.xdist_group("secured-workers")

PASSWORD = secrets.token_hex(8)
ROLES = ("gate", "correlator", "assurance")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """It is set up through a plaintext listener, as Kafka's administrator. `world.secured` is the other one."""
    need_local_kafka()
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    server = authority.issue_cert("127.0.0.1")
    (folder / "server.pem").write_bytes(pkcs8(server.private_key_pem.bytes()) + server.cert_chain_pems[0].bytes())
    users = " ".join(f'user_{user}="{PASSWORD}"' for user in [*ROLES, "flooder", "bot"])
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl.plain.sasl.jaas.config": f"{MODULES}.plain.PlainLoginModule required {users};",
    }
    with (
        LocalCluster(1, settings, listeners={"SASL": "SASL_SSL"}) as cluster,
        contextlib.closing(World(folder, cluster.address)) as made,
    ):
        made.secured = f"127.0.0.1:{cluster.nodes[0].ports['SASL']}"
        made.apply(POLICY)
        made.stop()
        yield made


def sign_in(world, user):
    return {"ca_file": world.folder / "ca.pem", "sasl_mechanism": "PLAIN", "username": user, "password": PASSWORD}


def script(world, name, *arguments):
    path = os.pathsep.join([str(kafka_tools(world.folder / "bin")), os.environ["PATH"]])
    env = {"PATH": path, "BROKER": world.broker, "PREFIX": world.prefix}
    done = subprocess.run([ROOT / "deploy/kafka" / name, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


async def ask(broker, request):
    async with Cluster(broker) as cluster:
        return await cluster.retry(partial(cluster.send_to_any, request))


def test_each_role_works_with_its_own_acls_and_a_flooder_is_throttled_alone(world):
    root, path = Broker(address=world.broker), world.folder / "secured.json"
    write_secret(path, replace(read_credentials(world.home.gate), address=world.secured).text())

    def env(user):
        kafka = {f"CALLGATE_KAFKA_{name.upper()}": str(value) for name, value in sign_in(world, user).items()}
        return kafka | {"CALLGATE_CREDENTIALS": str(path)}

    def quota_of(user):
        entries = asyncio.run(ask(root, DescribeClientQuotasRequest([("user", 0, user)], True))).entries
        return dict(entries[0][1]) if entries else {}

    def throttle(user):
        [(batch, _)] = pack([(b"", bytes(500_000), b"")], False)
        request = ProduceRequest(None, -1, 10_000, [(f"{world.prefix}.events", [(0, batch.build())])])
        response = asyncio.run(ask(Broker(address=world.secured, **sign_in(world, user)), request))
        assert response.topics[0][1][0][1] == 0
        return response.throttle_time_ms

    for role in ROLES:
        asyncio.run(grant(root, world.prefix, role, role))
    world.cli("acl", "flooder", "--role=agent", "--broker", world.broker, "--prefix", world.prefix, "--byte-rate=10000")
    script(world, "acls.sh", "agent", "bot")
    eventually(lambda: [quota_of(user) for user in ("flooder", "bot", "gate")] == [quota(10_000), quota(), {}])

    assert "denied access" in world.cli("worker", status=2, **env("gate")).stderr
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker(world, role, env=env(role)).start(wait=False)) for role in ROLES]
        for worker in workers:
            worker.wait()
        assert throttle("flooder") > 10_000 and throttle("bot") == 0
        with world.connect().run("bot") as run:
            works(world, run, "refund", SMALL)
        assert run.artifact().run_id == run.id
        with world.log() as log:
            assert log.run(log.read("calls", 0, 0, wait=10))
        assert [worker.stop() for worker in workers] == [0, 0, 0]
    assert not any("ERROR" in worker.output or "WARNING" in worker.output for worker in workers)


def test_the_script_makes_a_topic_again_as_doctor_wants_it(world):
    root, name = Broker(address=world.broker), f"{world.prefix}.snapshots"

    async def delete():
        async with admin_client(root) as admin:
            await admin.delete_topics([name])

    def found():
        return {each.setting for each in asyncio.run(diagnose(root, world.prefix, 1)) if each.subject == name}

    asyncio.run(delete())
    eventually(lambda: found() == {"topic"})
    script(world, "topics.sh", "snapshots", "1", "1")
    eventually(lambda: found() == {"replication factor", "in-sync replicas"})  # there is one broker
