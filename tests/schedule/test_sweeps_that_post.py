from tests.support import QUICK, orchestrate, write_kernel

SOURCE = """
import os, torch
def inputs(n): return (torch.randn(n),)
def reference(x): return 2 * x
def run(x):
    if os.path.exists(os.path.join(os.path.dirname(__file__), "broken")):
        print(dict(os.environ))
        raise RuntimeError(f"<!channel> {os.environ.get('ALERTS')}")
    return x + x
"""
YAML = "{module: double, variants: {run: {fn: run}}, shapes: {default: [{n: 8}]}}"
SWEEP = ("sweep", "kernel=double", "backend=cpu", *QUICK, "notify.webhook_env=ALERTS")


def test_a_breakage_is_posted_once_and_the_url_is_stored_nowhere(tmp_path, webhook):
    write_kernel(tmp_path, "double", SOURCE, YAML)
    assert orchestrate(tmp_path, *SWEEP).code == 0
    assert not webhook.requests

    (tmp_path / "broken").touch()
    nights = [orchestrate(tmp_path, *SWEEP) for _ in range(2)]
    orchestrate(tmp_path, "resume")
    assert [night.code for night in nights] == [1, 1]
    (text,) = webhook.take()
    assert "1 broken" in text and "double/run/n=8/cpu  crashed" in text and "<!" not in text
    said = text + "".join(night.out + night.err for night in nights)
    assert "Posted 1 message" in said and webhook.secret not in said
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if webhook.secret.encode() in path.read_bytes()]


def test_a_sweep_that_cannot_start_says_so_once(tmp_path, webhook):
    write_kernel(tmp_path, "double", SOURCE, YAML)
    for _ in range(2):
        assert orchestrate(tmp_path, *SWEEP, "backend.python=/absent/python").code == 2
    (text,) = webhook.take()
    assert "nothing ran" in text and "no interpreter" in text


def test_a_url_in_place_of_its_variable_is_refused_and_not_repeated(tmp_path, webhook):
    write_kernel(tmp_path, "double", SOURCE, YAML)
    done = orchestrate(tmp_path, *SWEEP, f"notify.webhook_env={webhook.url}")
    assert done.code == 2 and "name of a variable" in done.err
    assert webhook.secret not in done.out + done.err and not webhook.requests


def test_a_config_that_no_longer_loads_is_posted_once(tmp_path, webhook):
    write_kernel(tmp_path, "double", SOURCE, YAML.replace("variants", "variance"))
    for _ in range(2):
        assert orchestrate(tmp_path, *SWEEP).code == 2
    (text,) = webhook.take()
    assert "nothing ran" in text and "unknown key 'variance'" in text
