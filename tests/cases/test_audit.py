"""Audit. Each test stops something, and shows that its twin, which differs in one fact, works."""

import contextlib
import copy
import shutil

from msgspec.structs import replace

from callgate.client.credentials import read_credentials
from callgate.client.state_directory import StateDirectory
from callgate.ledger.reader import LedgerReader
from callgate.log.kafka.topics import create_topics
from callgate.log.protocol import scan
from callgate.proof.chain import propose
from callgate.records.codec import decode, encode
from callgate.records.exports import ExportEnd, ExportHead, Sealed
from callgate.records.ledger import BlockBody, Entry
from callgate.verify.export_file import FrameReader, FrameWriter
from tests.audit.story import POLICY, PRIVATE, approved_refund, command, refund, sql, statuses, tell, verified


@contextlib.contextmanager
def cut(world, records):
    """The same deployment, as an operator would rebuild it from the first records of its ledger."""
    short = copy.copy(world)
    short.home, short._gates, short._services = StateDirectory(world.folder / "cut"), [], None
    shutil.copytree(world.home.path, short.home.path, ignore=shutil.ignore_patterns("index-*"))
    if world.broker:
        short.prefix = f"{world.prefix}-cut"
        for path in (short.home.admin, short.home.gate):
            path.write_bytes(replace(read_credentials(path), prefix=short.prefix).text())
        with world.log() as old, short.log() as new:
            new.run(create_topics(new.broker, short.prefix, 1))
            for topic, end in (("ledger", records), ("keys", None), ("events", records - 1)):
                new.run(new.append(topic, 0, [record[1:] for record in scan(old, topic, 0)][:end]))
    else:
        ends = (f"ledger WHERE position >= {records}", f"events WHERE position >= {records - 1}")
        for table in (*ends, "verdicts", "calls", "artifacts", "checkpoints"):
            sql(short, f"DELETE FROM {table}")
    with contextlib.closing(short):
        short.start()
        yield short


def test_a_tail_cut_off_behind_a_kept_checkpoint(world):
    approved_refund(world, world.connect(POLICY))
    command(world, "checkpoint", "heads")
    with cut(world, 6) as short:
        command(short, "export", "short", "--private")
        assert "tail was cut" in command(short, "checkpoint", "heads", status=1)
    assert verified(world, "short")["valid_through"][0]["saved_head"] is None
    assert "tail was cut" in verified(world, "short", "--head", "heads", status=1)["completeness"]["detail"]

    world.connect().admin.freeze()
    command(world, "export", "whole", "--private")
    assert statuses(verified(world, "whole", "--head", "heads")) == ["ok"] * 3
    assert "extend the ones that were there" in command(world, "checkpoint", "heads")


def test_an_export_that_ends_on_a_block_that_lost(world):
    gate = world.connect(POLICY)
    approved_refund(world, gate)
    trust, signer = gate.connection.trust, read_credentials(world.home.gate).signer()
    with world.log() as log:
        *_, before, last = LedgerReader(log, gate.connection.partition_ref(0)).blocks()
    leaf = encode(replace(decode(last.body.entries[-1], Entry), code="the-one-that-lost"))
    value, _ = propose(trust, before.head, BlockBody([leaf], [b""], []), last.block.next_offset)
    lost = Sealed(value, signer.seal("block", [value])[0])
    world.inject("ledger", (b"", lost.value, lost.seal))

    command(world, "replay")
    command(world, "export", "whole", "--private")
    assert b"the-one-that-lost" not in (world.folder / "whole").read_bytes()
    assert verified(world, "whole")["valid_through"][0]["root"] == last.head.root.hex()

    # An admin can seal any file, and has the lost block's good seal. No checkpoint was ever signed over it.
    with (world.folder / "whole").open("rb") as file:
        frames = FrameReader(file)
        start, entries, head = (frames.read() for _ in range(3))
    entries.entries[-1], entries.private[-1] = leaf, b""
    for ending in (head, ExportHead(lost)):
        with (world.folder / "false").open("wb") as file:
            out = FrameWriter(file)
            for frame in (start, entries, ending):
                out.write(frame)
            out.write(ExportEnd(world.home.credentials().signer().seal("export", [out.digest.digest()])[0]))
        assert "checkpoint" in verified(world, "false", status=1)["integrity"]["detail"]


def test_an_erased_runs_values_are_nowhere_and_history_still_verifies(world):
    gate = tell(world)

    def shown():
        command(world, "export", "all", "--private")
        places = [("explain", "big"), ("tail", "ledger", "-n", 100), ("tail", "calls", "-n", 100)]
        return [
            (world.folder / "all").read_bytes().decode("latin-1"),
            *(command(world, *partition_ref, "--json") for partition_ref in places),
        ]

    assert all(PRIVATE in text for text in shown())
    command(world, "checkpoint", "heads")
    command(world, "erase", "first")
    index = b"".join(path.read_bytes() for path in world.home.path.glob("index-*")).decode("latin-1")
    others = [command(world, "runs", "first", "--json"), command(world, "tail", "events", "-n", 100), index]
    assert not any(PRIVATE in text for text in [*shown(), *others])

    result = verified(world, "all", "--head", "heads", "--show", "big")
    assert statuses(result) == ["ok", "ok", "partial"]
    assert set(result["decisions"]["skipped"]) == {"erased", "masked"}
    assert (result["calls"][0]["approved_by"], result["calls"][0]["executions"]) == (["dana"], 1)
    gate.close()
    world.restart()
    with world.connect().run("bot") as run:
        assert not refund(world, run, "o-1", 51)
        assert refund(world, run, "o-1", 50)
    command(world, "replay")
