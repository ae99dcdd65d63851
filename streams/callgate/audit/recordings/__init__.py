"""Runs that were recorded by other runtimes, in one neutral form."""

from callgate.audit.recordings.formats import parse, read, read_every_call
from callgate.audit.recordings.model import RecordedApproval, RecordedCall, Recording
from callgate.audit.recordings.playing import Played, play

__all__ = ["Played", "RecordedApproval", "RecordedCall", "Recording", "parse", "play", "read", "read_every_call"]
