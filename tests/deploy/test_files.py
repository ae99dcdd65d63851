"""The deployment files, each before its own validator."""

import subprocess

import yaml

from callgate.log.kafka.definitions import scripts
from tests.deploy.support import ROOT
from tests.support.programs import package, program


def test_the_kafka_scripts_are_current():
    assert {path.name: path.read_text() for path in (ROOT / "deploy/kafka").iterdir()} == scripts()


def test_the_manifests_fit_the_kubernetes_schemas():
    validate = package("kubernetes_validate").validate
    found = [each for path in (ROOT / "deploy/kubernetes").iterdir() for each in yaml.safe_load_all(path.read_text())]
    assert len(found) == 5
    for manifest in found:
        validate(manifest, "1.33", strict=True)


def test_the_alert_rules_load_and_fire(tmp_path):
    rules = ROOT / "deploy/prometheus/alerts.yml"
    series = {
        'callgate_serving{role="gate",partition="0"}': "1 1 0x30",
        'callgate_lag_records{role="gate",partition="0"}': "0 0 20000x30",
        'callgate_unknown_outcomes{partition="0"}': "0 0 1x30",
    }

    def firing(when, *names):
        samples = [{"labels": f'{{alertname="Callgate{name}"}}', "value": 1} for name in names]
        return {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": when, "exp_samples": samples}

    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [firing("1m"), firing("20m", "PartitionNotServed", "GateBehind", "UnknownOutcomes")],
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [test]}))
    for arguments in (["check", "rules", rules], ["test", "rules", tmp_path / "test.yml"]):
        done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_image_is_not_root_and_copies_only_what_is_let_in():
    lines = [line.split() for line in (ROOT / "deploy/Dockerfile").read_text().splitlines() if line]
    copied = {name for line in lines if line[0] == "COPY" and "--from=build" not in line for name in line[1:-1]}
    assert copied == {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert all((ROOT / name).exists() for name in copied)
    assert [line[1] for line in lines if line[0] == "USER"] == ["10001:10001"]
