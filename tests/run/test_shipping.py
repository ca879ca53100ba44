"""What goes to the nodes, and bad cluster settings. No Ray is started."""

import os
import socket
import subprocess

import pytest

from orchestrator.config.schema import ClusterConfig, ShipConfig
from orchestrator.errors import UsageError
from orchestrator.paths import EXPORT_PREFIX
from orchestrator.run.ray.connect import join
from orchestrator.run.ray.shipping import needs_project, pack, project_paths
from tests.support import planned_cases


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def sent(root, **config):
    return {name for name, _, _ in pack(str(root), ShipConfig(**config)).files}


def test_code_goes_and_secrets_environments_and_state_stay(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789abcdefghij")
    code = {"k.py", "pkg/secrets.py", "pkg/tile é.json", os.fsdecode(b"odd\xff.txt")}
    write(tmp_path, dict.fromkeys(code, ""))
    others = [".env", "a/.env.prod", "a/key.pem", ".aws/config", "secrets.yaml", "credentials.json"]
    others += ["env/pyvenv.cfg", "env/lib/x.py", "state/sweeps/x", ".git/HEAD", "__pycache__/k.pyc"]
    write(tmp_path, dict.fromkeys(others, ""))
    write(tmp_path, {"run.sh": "T=hf_0123456789abcdefghij", "deploy": "RSA PRIVATE KEY-----"})
    os.mkfifo(tmp_path / "pipe")
    assert sent(tmp_path) == code
    assert pack(str(tmp_path), ShipConfig()).withheld["run.sh"] == "it holds a secret"


def test_links_are_followed_only_inside_the_project(tmp_path):
    write(tmp_path, {"outside/x.py": "", "p/real/k.py": "", "p/.env": ""})
    root = tmp_path / "p"
    links = {"alias": "real", "out": "../outside", "real/up": "..", "self": "self", "e": ".env"}
    for name, target in (links | {"dangling": "nowhere"}).items():
        (root / name).symlink_to(target)
    assert sent(root) == {"real/k.py", "alias/k.py"}
    assert sent(root, include=["out"]) == {"real/k.py", "alias/k.py", "out/x.py"}


def test_what_git_ignores_stays_unless_it_is_included(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    names = ["k.py", "notes.md", "build/ext.so", "build/ext.o", "build/tree/k.py"]
    write(tmp_path, dict.fromkeys(names, "") | {".gitignore": "build/\n"})
    assert sent(tmp_path) == {"k.py", "notes.md", ".gitignore"}
    chosen = sent(tmp_path, include=["*.so"], exclude=["*.md"])
    assert chosen == {"k.py", ".gitignore", "build/ext.so"}
    assert sent(tmp_path / "build" / "tree") == {"k.py"}


def test_an_edit_makes_another_parcel(tmp_path):
    digests = set()
    for text in ("1", "2", "1"):
        write(tmp_path, {"k.py": text})
        digests.add(pack(str(tmp_path), ShipConfig()).digest)
    assert len(digests) == 2


def test_too_large_a_project_names_what_is_large(tmp_path):
    write(tmp_path, {"k.py": "", "data/weights.bin": "x" * 2_000_000})
    with pytest.raises(UsageError, match=r"data \(2.0 MB\).*cluster.ship.exclude"):
        sent(tmp_path, limit_mb=1)


def test_bundled_kernels_need_no_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases = planned_cases("+kernel=lora", "backend=cpu")
    assert not any(needs_project(planned.case) for planned in cases)
    write(tmp_path, {"backends/_boot.py": ""})  # a checkout of the product
    assert needs_project(cases[0].case)


def test_the_projects_own_import_paths_are_made_relative(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "src")
    words = ["+kernel=lora", "backend=cpu", f"backend.env.PYTHONPATH={tmp_path}/lib:/opt/sdk"]
    case = planned_cases(*words)[0].case
    assert project_paths(case.backend, case.project_dir) == ["lib", "src"]


def test_a_nested_repositorys_ignores_hold(tmp_path):
    write(tmp_path, {".gitignore": "", "sub/.gitignore": "local.yaml", "sub/local.yaml": ""})
    subprocess.run(["git", "init", "-q"], cwd=tmp_path / "sub", check=True)
    assert sent(tmp_path) == {".gitignore", "sub/.gitignore"}


IGNORING = {
    ".gitignore": "*.yaml\n/data/\n",
    "sub/.gitignore": "!kept.yaml\nnotes",
    **dict.fromkeys(["k.py", "sub/kept.yaml", "sub/data/x"], ""),
}
IGNORED = dict.fromkeys(["local.yaml", "data/x", "sub/local.yaml", "sub/deep/notes"], "")


@pytest.mark.parametrize("state", ["a repository", "no repository", "no git", "ignored outside"])
def test_ignored_files_stay_whether_or_not_git_can_tell(tmp_path, monkeypatch, state):
    root = tmp_path / "project"
    write(root, IGNORING | IGNORED)
    if state == "ignored outside":
        write(tmp_path, {".gitignore": "project/"})
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    elif state != "no repository":
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    if state == "no git":
        monkeypatch.setenv("PATH", "")
        assert sent(root / "sub") == {".gitignore", "kept.yaml", "data/x"}
    assert sent(root) == set(IGNORING)
    assert sent(root, include=["data/*"]) == {*IGNORING, "data/x"}


def test_an_exported_revision_goes_with_what_its_build_made(tmp_path):
    root = tmp_path / f"{EXPORT_PREFIX}x" / "tree"
    write(root, IGNORING | IGNORED)
    assert sent(root) == {*IGNORING, *IGNORED}


def test_auto_does_not_let_rays_variable_start_a_cluster(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(UsageError, match="not HOST:PORT"):
        join(ClusterConfig(kind="ray", address="auto"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["cluster=ray"], "needs the address"),
        (["cluster=ray", "cluster.address=local"], "not HOST:PORT"),
        (["cluster=ray", "cluster.address=127.0.0.1:99999"], "not HOST:PORT"),
        (["cluster=ray", "cluster.address=http://127.0.0.1:{port}"], "nor the dashboard"),
        (["cluster=ray", "cluster.address=127.0.0.1:{port}"], "nothing will run here"),
        (["cluster.address=127.0.0.1:{port}"], "Add cluster=ray"),
        (["cluster=inline", "cluster.every_node=true"], "Add cluster=ray"),
        (["cluster=ray", "cluster.wait=soon"], "write a duration"),
    ],
)
@pytest.mark.slow
def test_it_never_falls_back_to_this_machine(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        words = [word.format(port=unheard.getsockname()[1]) for word in words]
        with pytest.raises(UsageError, match=cause):
            planned_cases("+kernel=lora", *words)
