import shlex
from pathlib import Path

from tests.support.cluster import QUICK_START, classpath

ROOT = Path(__file__).parents[2]
TOOLS = {
    "topics": "org.apache.kafka.tools.TopicCommand",
    "acls": "org.apache.kafka.tools.AclCommand",
    "configs": "org.apache.kafka.tools.ConfigCommand",
}


def kafka_tools(folder):
    """Kafka's jars come without their bin/, whose scripts each only start a class."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, main in TOOLS.items():
        script = folder / f"kafka-{name}.sh"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(["java", *QUICK_START, "-cp", classpath(), main])} "$@"\n')
        script.chmod(0o755)
    return folder
