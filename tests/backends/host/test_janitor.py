import shutil
import socket

from orchestrator_backends.host.janitor import LIFELINE, holding


def test_a_sweep_clears_the_folders_of_killed_ones_and_no_others(tmp_path):
    here = socket.gethostname()
    lifelines = {"x-killed": here, "x-starting": "", "x-elsewhere": f"not-{here}", "y-other": here}
    for name in (*lifelines, "x-users", "x-running", "x-new"):
        (tmp_path / name).mkdir()
    with holding(str(tmp_path / "x-running")):
        for name, host in lifelines.items():
            (tmp_path / name / LIFELINE).write_text(host)
        before = set(tmp_path.iterdir())
        with holding(str(tmp_path / "x-new")):
            assert before - set(tmp_path.iterdir()) == {tmp_path / "x-killed"}


def test_a_folder_goes_though_a_late_write_foiled_the_first_removal(tmp_path, monkeypatch):
    folder = tmp_path / "orchestrator-pool"
    folder.mkdir()
    removals = iter([lambda *_, **__: (folder / "late").touch(), shutil.rmtree])
    with monkeypatch.context() as patched:
        patched.setattr(shutil, "rmtree", lambda *given, **how: next(removals)(*given, **how))
        with holding(str(folder)):
            pass
    assert not folder.exists()
