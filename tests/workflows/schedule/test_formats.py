"""Each format gives the sweep exactly the words that were typed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import yaml

from orchestrator.config.schema import TrackingConfig
from orchestrator.errors import UsageError
from orchestrator.workflows.schedule.cron import cron
from orchestrator.workflows.schedule.job import Host, ScheduledJob, When
from orchestrator.workflows.schedule.kubernetes import kubernetes
from orchestrator.workflows.schedule.systemd import systemd
from orchestrator.workflows.schedule.workflow import write_files

ODD_WORDS = [
    *("a b", " ", "", 'say "hi"', "it's", "100%", "%h%%", r"\%", r"a\\b", r"\n", "end\\", ";"),
    *("$HOME", "${HOME}", "$(touch hacked)", "`touch hacked`", "$$", "*", "~", "#x", "{name}"),
    *("one\ntwo", "x\nExecStart=/bin/false", "\t\r\x1b\x7f", "é中😀\x85\u2028", "--force", "-"),
    *("y", "1e3", "null", "a: b"),
]
ODD_FOLDER = "-a b'c\"d %h \\% \\\\ $HOME `e` é😀 #;\\"
JOB = ScheduledJob(
    "odd", When.parse("2:05", None, None), 600, ODD_WORDS, {"ODD": "".join(ODD_WORDS)}, []
)
RECORDER = """\
import json, os, sys, time
with open("seen.json", "a") as file:
    print(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]), file=file)
while os.path.exists("hold"):
    time.sleep(0.02)
sys.exit(3)
"""
needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="systemd-analyze is not installed"
)


@pytest.fixture
def host(tmp_path):
    """Odd in every path, with an interpreter that only records how it was started."""
    folder = tmp_path / ODD_FOLDER
    folder.mkdir()
    python = folder / "python"
    python.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", RECORDER])} "$@"\n')
    python.chmod(0o755)
    return Host(str(python), folder, folder / "home", tmp_path / "it's 100% $ecret.env")


def written(output):
    write_files(output.files, force=False)
    return list(output.files)


def starts(host):
    file = host.directory / "seen.json"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def verify(units, **env):
    words = ["systemd-analyze", "verify", "--man=no", *(f"./{unit.name}" for unit in units)]
    return subprocess.run(
        words, cwd=units[0].parent, env=os.environ | env, capture_output=True, errors="replace"
    )


@needs_systemd
@pytest.mark.parametrize("when", [("0:00", None, None), ("23:59", "fri-mon,wed", "UTC")])
def test_systemd_accepts_the_units_without_a_word(host, tmp_path, when):
    done = verify(written(systemd(replace(JOB, when=When.parse(*when)), host, tmp_path)))
    assert done.returncode == 0, done.stderr
    assert "odd." not in done.stderr + done.stdout


@needs_systemd
def test_systemd_reads_back_every_word(host, tmp_path):
    dump = verify(written(systemd(JOB, host, tmp_path))[:1], SYSTEMD_LOG_LEVEL="debug").stdout
    assert f"WorkingDirectory: {host.directory}\n" in dump
    assert f"EnvironmentFile: -{host.env_file}\n" in dump
    assert f"Environment: ORCHESTRATOR_HOME={host.home}\n" in dump
    assert f"Environment: ODD={JOB.environment['ODD']}\n".replace("\r", "\n") in dump
    # It prints the words as C strings, before it turns $$ into $.
    (line,) = re.findall(r"Command Line: (.*)", dump)
    words = [
        bare or re.sub(r"\\([0-7]{3}|.)", _unescaped, quoted)
        for quoted, bare in re.findall(r'"((?:\\.|[^"\\])*)"|([^ ]+)', line)
    ]
    assert all("$" not in word.replace("$$", "") for word in words)
    subprocess.run([word.replace("$$", "$") for word in words], cwd=host.directory)
    assert starts(host)[0][0] == ["-m", "orchestrator", *ODD_WORDS]


def _unescaped(match):
    code = match[1]
    return (
        chr(int(code, 8)) if len(code) == 3 else {"n": "\n", "t": "\t", "r": "\r"}.get(code, code)
    )


@pytest.mark.parametrize(
    ("field", "name"), [("directory", "a\nUser=root"), ("env_file", "a\nb"), ("env_file", "*.env")]
)
def test_systemd_refuses_a_path_that_it_cannot_hold(host, tmp_path, field, name):
    with pytest.raises(UsageError, match="systemd"):
        systemd(JOB, replace(host, **{field: tmp_path / name}), tmp_path)


def as_cron(crontab, collapses_backslashes=False):
    """As crontab(5) says: the shell gets what follows five fields, up to a bare %."""
    (line,) = crontab.read_text().removesuffix("\n").split("\n")
    command = re.match(r"(?:\S+ +){5}((?:\\.|[^%\\])*)", line)[1]
    escapable = "%\\" if collapses_backslashes else "%"
    command = re.sub(r"\\(.)", lambda m: m[1] if m[1] in escapable else m[0], command)
    return subprocess.Popen(
        ["/bin/sh", "-c", command],
        cwd="/",
        env={"PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def ended(process):
    error = process.communicate()[1]
    return process.returncode, error


@pytest.mark.parametrize("collapses_backslashes", [False, True])
def test_cron_delivers_every_word_and_the_secrets(host, collapses_backslashes):
    host.env_file.write_text("ALERTS='https://chat.example/a?b&c'\n")
    _, crontab = written(cron(replace(JOB, secrets=["ALERTS"]), host, host.directory))
    assert crontab.read_text().startswith("5 2 * * * ")
    assert ended(as_cron(crontab, collapses_backslashes)) == (3, "")
    ((words, directory, environment),) = starts(host)
    assert words == ["-m", "orchestrator", *ODD_WORDS]
    assert directory == str(host.directory)
    assert environment["ODD"] == JOB.environment["ODD"]
    assert environment["ORCHESTRATOR_HOME"] == str(host.home)
    assert environment["ALERTS"] == "https://chat.example/a?b&c"
    assert not (host.directory / "hacked").exists()


def test_crons_log_turns_over_once_it_is_large(host):
    _, crontab = written(cron(JOB, host, host.directory))
    ended(as_cron(crontab))
    log = host.home / "schedule" / "odd.log"
    os.truncate(log, 11 * 2**20)
    ended(as_cron(crontab))
    ended(as_cron(crontab))
    assert (
        0 < log.stat().st_size < 2**20 and log.with_name("odd.log.1").stat().st_size == 11 * 2**20
    )


def test_cron_skips_a_start_while_the_last_is_running(host):
    _, crontab = written(cron(JOB, host, host.directory))
    (host.directory / "hold").touch()
    first = as_cron(crontab)
    try:
        while not starts(host):
            assert first.poll() is None
            time.sleep(0.02)
        assert ended(as_cron(crontab)) == (75, "odd is still running, so this start is skipped.\n")
        assert len(starts(host)) == 1
    finally:
        (host.directory / "hold").unlink()
    assert ended(first)[0] == ended(as_cron(crontab))[0] == 3
    assert len(starts(host)) == 2


@pytest.mark.slow
def test_cron_stops_a_sweep_that_hangs(host):
    _, crontab = written(cron(replace(JOB, timeout_s=1), host, host.directory))
    (host.directory / "hold").touch()
    assert ended(as_cron(crontab))[0] == 124


@pytest.mark.parametrize("content", [None, "ALERTS = https://chat.example/hush\n", "x/hush\n"])
def test_cron_says_that_the_secrets_cannot_be_read_without_quoting_them(host, content):
    if content:
        host.env_file.write_text(content)
    _, crontab = written(cron(replace(JOB, secrets=["ALERTS"]), host, host.directory))
    assert ended(as_cron(crontab))[0] != 0
    log = (host.home / "schedule" / "odd.log").read_text()
    assert "cannot read" in log and "hush" not in log
    assert not starts(host)


@pytest.mark.parametrize("folder", ["a\n* * * * * false", "/".join(["a" * 200] * 5)])
def test_cron_refuses_a_script_that_a_line_cannot_name(host, tmp_path, folder):
    with pytest.raises(UsageError, match="cron"):
        cron(JOB, host, tmp_path / folder)


def expanded(text):
    """As Kubernetes reads a container's command and variables."""
    return re.sub(r"\$\$|\$\(.*?\)", lambda m: "$" if m[0] == "$$" else "EXPANDED", text)


def test_the_cron_job_follows_the_rules_of_the_api(tmp_path):
    job = replace(JOB, name="1e3", when=When.parse("2:05", "sat-sun", None), secrets=["ALERTS"])
    (file,) = written(kubernetes(job, TrackingConfig(), None, "a.example/k:1", "state", tmp_path))
    document = yaml.safe_load(file.read_text())
    assert (document["apiVersion"], document["kind"]) == ("batch/v1", "CronJob")
    assert 'name: "1e3"' in file.read_text()
    spec = document["spec"]
    assert (spec["schedule"], spec["timeZone"]) == ("5 2 * * 0,6", "Etc/UTC")
    assert spec["concurrencyPolicy"] == "Forbid"
    job_spec = spec["jobTemplate"]["spec"]
    pod = job_spec["template"]["spec"]
    assert (job_spec["backoffLimit"], pod["restartPolicy"]) == (0, "Never")
    assert job_spec["activeDeadlineSeconds"] == 600
    (container,) = pod["containers"]
    (volume,), (mount,) = pod["volumes"], container["volumeMounts"]
    assert volume == {"name": mount["name"], "persistentVolumeClaim": {"claimName": "state"}}
    assert container["command"] == ["orchestrator"]
    assert [expanded(word) for word in container["args"]] == ODD_WORDS
    env = {variable["name"]: variable for variable in container["env"]}
    assert expanded(env["ODD"]["value"]) == JOB.environment["ODD"]
    assert env["ORCHESTRATOR_HOME"]["value"] == mount["mountPath"]
    assert env["ALERTS"]["valueFrom"] == {"secretKeyRef": {"name": "1e3", "key": "ALERTS"}}


@pytest.mark.parametrize("uri", [None, "http://mlflow:5000", "postgresql://db/mlflow"])
def test_by_default_the_state_outlives_the_pod_and_any_user_can_write_it(tmp_path, uri):
    output = kubernetes(JOB, TrackingConfig(uri=uri), None, "image", None, tmp_path)
    job, claim = (yaml.safe_load(file.read_text()) for file in written(output))
    pod = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (volume,), (container,) = pod["volumes"], pod["containers"]
    assert (claim["apiVersion"], claim["kind"]) == ("v1", "PersistentVolumeClaim")
    assert volume["persistentVolumeClaim"] == {"claimName": claim["metadata"]["name"]}
    assert pod["securityContext"]["fsGroup"] > 0
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    assert {shlex.split(line)[-1] for line in output.steps[0][1]} == set(map(str, output.files))


def test_a_pod_joins_the_cluster_and_sweeps_even_if_it_cannot(host, tmp_path):
    file, _ = written(kubernetes(JOB, TrackingConfig(), "head:6379", "image", None, tmp_path))
    pod = yaml.safe_load(file.read_text())["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    for program in ("ray", "orchestrator"):
        (tmp_path / program).symlink_to(host.python)
    env = {item["name"]: expanded(item["value"]) for item in container["env"] if "value" in item}
    words = [expanded(word) for word in container["command"] + container["args"]]
    subprocess.run(words, cwd=host.directory, env=env | {"PATH": f"{tmp_path}:/usr/bin:/bin"})
    ray, sweep = (start[0] for start in starts(host))
    assert ray[:4] == ["start", "--address=head:6379", "--num-cpus=0", "--num-gpus=0"]
    assert sweep == ODD_WORDS
