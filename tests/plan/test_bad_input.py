import pytest

from tests.support import write_kernel

GOOD = "module: k\nvariants:\n  v: {fn: f}\nshapes:\n  default:\n    - {n: 4096, dtype: float32}\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "+kernel="),
        (["+kernal=lora"], "Did you mean 'kernel'?"),
        (["+kernel=lroa"], "Did you mean 'lora'?"),
        (["+kernel=[]"], "no kernel is selected"),
        (["lora"], "+kernel=lora"),
        (["+kernel=lora", "backend=cpuu"], "Did you mean 'cpu'?"),
        (["+kernel=lora", "backend=[]"], "no backend is selected"),
        (["+kernel=lora", "variant=unmergd"], "Did you mean 'unmerged'?"),
        (["+kernel=lora", "variant=triton", "backend=cpu"], "nothing is selected"),
        (["+kernel=lora", "shapes=ful"], "Did you mean 'full'?"),
        (["+kernel=lora", "shape.dtype=flaot16"], "Did you mean 'float16'?"),
        (["+kernel=lora", "shape.alpa=1"], "Did you mean 'alpha'?"),
        (["+kernel=lora", "shape.n=big"], "shape.n takes a value like 16"),
        (["+kernel=lora", "shape.n=[]"], "selects nothing"),
        (["+kernel=lora", "measure.trails=2"], "Did you mean 'trials'?"),
        (["+kernel=lora", "measure.trials=0"], "measure.trials"),
        (["+kernel=lora", "measure.trials=true"], "measure.trials"),
        (["+kernel=lora", "measure=3"], "measure"),
        (["+kernel=lora", "budget=soon"], "10m"),
        (["+kernel=lora", "cluster=inlin"], "Did you mean 'inline'?"),
        (["+kernel=lora", "tracking.uri=./mlruns"], "sqlite:///"),
        (["+kernel=lora", "backend.pyton=x"], "Did you mean 'python'?"),
        (["+kernel=lora", "backend.python=/no/such/python"], "/no/such/python"),
        (["+kernel=lora", "backend=cpu", "backend.python=/bin/true"], "is not Python"),
        (["+kernel=lora", "backend=cuda", "backend.cache=hot"], "cold, warm"),
        (["+kernel=lora", "backend.max_autotune_configs=0"], "a positive number"),
        (["+kernel=lora", "backend.max_autotune_configs=many"], "a positive number"),
        (["+kernel=lora", "backend.max_autotune_configs=true"], "a positive number"),
        (["+kernel=lora", "backend.max_autotune_configs=null"], "a positive number"),
        (["+kernel=lora", "case=lora/none"], "no selected case"),
        (["+kernel=lora", "--config-dir", "nowhere"], "nowhere"),
        (["+suite=nihgtly"], "Did you mean 'nightly'?"),
    ],
)
def test_bad_overrides(refusal, words, expected):
    assert expected in refusal(*words)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GOOD.replace("{fn: f}", "{fn: f"), "line 4"),
        (GOOD.replace("  v:", "\tv:"), "spaces, not tabs"),
        (GOOD.replace("fn: f", "fn: f, mutate: [0]"), "Did you mean 'mutates'?"),
        (GOOD.replace("fn: f", "fn: f, backends: [cdua]"), "Did you mean 'cuda'?"),
        (GOOD.replace("fn: f", "fn: a/b.py"), "variants.v.fn"),
        (GOOD.replace("fn: f", "prepare: f"), "variants.v.fn: this key is required"),
        (GOOD.replace("float32", "float33"), "Did you mean 'float32'?"),
        (GOOD.replace("n: 4096", "n:4096"), "space after a colon"),
        (GOOD.replace("4096", "4,096"), "ends in 096 with no comma"),
        (GOOD.replace("4096", "no"), "line 6: no is text, which a kernel takes as true"),
        (GOOD.replace("4096", "'${nothing}'"), "nothing"),
        (GOOD.replace("default", "small"), "no set of shapes 'default'"),
        (GOOD + "    - default\n", "includes itself"),
        (GOOD + "baseline: w\n", "no variant 'w'"),
        (GOOD + "module: again\n", "'module' is given twice"),
        (GOOD + f"    - {{a: &x {list(range(1000))}, b: *x, c: *x}}\n", "1,000,000,001 shapes"),
        ("module: k\na: &a [*a]\n", "nested too deeply"),
    ],
)
def test_bad_files_are_named(refusal, tmp_path, text, expected):
    write_kernel(tmp_path, "k", "", text)
    message = refusal("+kernel=k")
    assert "k.yaml" in message and expected in message


def test_an_alias_bomb_is_refused(refusal, tmp_path):
    levels = [f"l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]" for i in range(1, 12)]
    write_kernel(tmp_path, "k", "", "\n".join(["module: k", "l0: &l0 [1]", *levels]))
    assert "aliases" in refusal("+kernel=k")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("k.yml", GOOD.encode()),
        ("k.yaml", GOOD.replace("\n", "\r\n").encode("utf-8-sig")),
        ("k.yaml", GOOD.encode("utf-16")),
        ("k.yaml", GOOD.replace("4096", "4_096").replace("float32", "torch.Float32").encode()),
        ("k.yaml", GOOD.replace(": ", ":\xa0").encode()),
    ],
)
def test_files_as_people_save_them(plan, tmp_path, name, content):
    (tmp_path / "conf" / "kernel").mkdir(parents=True)
    (tmp_path / "conf" / "kernel" / name).write_bytes(content)
    assert [case["id"] for case in plan("+kernel=k", "backend=cpu")] == [
        "k/v/dtype=float32,n=4096/cpu"
    ]


def test_yaml_surprises_stay_as_written(plan, tmp_path):
    write_kernel(tmp_path, "k", "", GOOD.replace("n: 4096", "n: 1e3, eps: 1e-5, at: 1:30, id: 010"))
    shape = plan("+kernel=k", "backend=cpu")[0]["shape"]
    assert shape == {"at": "1:30", "dtype": "float32", "eps": 1e-5, "id": "010", "n": 1000}
    assert type(shape["n"]) is int


def test_an_unknown_verb(cli):
    code, _, err = cli("swep")
    assert code == 2 and "Did you mean 'sweep'?" in err
