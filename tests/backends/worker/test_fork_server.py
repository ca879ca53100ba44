"""What a fork server does once, so that its forks need not. Each runs in a new interpreter."""

import subprocess
import sys
import textwrap


def output_of(script, folder):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.check_output(command, cwd=folder, text=True).split()


def test_gathered_pages_keep_their_values_and_stay_small_and_no_gap_is_filled(tmp_path):
    script = """
        import mmap, re
        from orchestrator_backends.worker import folios

        def kilobytes(field):
            return int(re.search(field + r": +(\\d+)", open("/proc/self/smaps_rollup").read())[1])

        size, private = 2**26, mmap.MAP_PRIVATE
        dense = mmap.mmap(-1, 2**23, private)
        between = mmap.mmap(-1, 2**21, private, mmap.PROT_READ)
        sparse = mmap.mmap(-1, size, private)
        dense.write(bytes(range(256)) * 2**15)
        sparse[::2**21] = b"x" * (size // 2**21)
        held, huge = kilobytes("Anonymous"), kilobytes("AnonHugePages")
        folios.gather_pages()
        print(kilobytes("Anonymous") - held < size / 2048, kilobytes("AnonHugePages") == huge)
        print(dense[:] == bytes(range(256)) * 2**15)
    """
    assert output_of(script, tmp_path) == ["True"] * 3


def test_a_module_that_takes_the_place_of_a_preloaded_one_is_a_dependency(tmp_path):
    for name in ("colorsys", "keyword", "new", "unused"):
        (tmp_path / "project" / name).mkdir(parents=True)
        (tmp_path / "project" / name / "__init__.py").write_text("")
    script = """
        import colorsys, importlib, importlib.util, keyword, os, sys
        from types import SimpleNamespace as Record
        from orchestrator_backends.worker import dependencies

        project = os.path.abspath("project")
        case = Record(project_dir=project, tree=project, backend=Record(python=sys.executable))

        def show():
            found = dependencies.collect(Record(case=case, case_dir="/nowhere/case")).project
            print(",".join(sorted(os.path.dirname(file) for file in found)))

        dependencies.note_preloaded()
        sys.path.insert(0, project)
        import new
        show()
        spec = importlib.util.spec_from_file_location("colorsys", f"{project}/colorsys/__init__.py")
        sys.modules["colorsys"] = importlib.util.module_from_spec(spec)
        show()
        importlib.reload(keyword)
        show()
    """
    assert output_of(script, tmp_path) == ["new", "colorsys,new", "colorsys,keyword,new"]
