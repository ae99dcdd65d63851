"""Collects each run's evidence, and chains an artifact when the run ends or late evidence comes."""

from hashlib import sha256

from msgspec import Struct, field
from msgspec.structs import replace

from callgate.processors.assurance.judge import Dossier, judge
from callgate.processors.correlator import Correlation, RunKey, correlate
from callgate.processors.fold import ARTIFACTS, Fold, Place
from callgate.records.artifacts import AssuranceArtifact
from callgate.records.codec import encode
from callgate.records.events import RunStart
from callgate.records.ledger import Posting


class Assurance(Struct):
    calls: Correlation = field(default_factory=Correlation)
    runs: dict[RunKey, Dossier] = {}
    count: int = 0
    previous: bytes = b""


def assure(place: Place, state: Assurance, posting: Posting) -> AssuranceArtifact | None:
    entry, key = posting.entry, (posting.scope, posting.run)
    call = correlate(place, state.calls, posting)
    if isinstance(posting.event, RunStart) and key in state.calls.runs and key not in state.runs:
        state.runs[key] = Dossier(*key, state.calls.runs[key].principal)
    dossier = state.runs.get(key)
    if dossier is None:
        return None
    if call:
        dossier.calls[call.id] = replace(call, args=b"", result=b"", reasons=[])
    if entry.change("forget"):
        del state.runs[key]
    if not entry.change("end") and not (call and dossier.artifact is not None):
        return None
    artifact = judge(place, dossier, entry, state.count, state.previous)
    dossier.artifact, state.count = state.count, state.count + 1
    _adopt(state, encode(artifact))
    return artifact


def _adopt(state: Assurance, stored: bytes) -> None:
    state.previous = sha256(stored).digest()


ASSURANCE = Fold("assurance", Assurance, assure, ARTIFACTS, _adopt)
