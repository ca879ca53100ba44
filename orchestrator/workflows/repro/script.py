"""repro.py, and the helpers that it needs for this case."""

import ast
from pathlib import Path

import jinja2

import orchestrator_backends
from orchestrator.workflows.repro.case import Subject
from orchestrator.workflows.repro.sources import Sources
from orchestrator_backends.common import codec
from orchestrator_backends.common.redact import REDACTED, is_secret
from orchestrator_backends.common.repro import CPU, UNKNOWN, XLA, Recipe
from orchestrator_backends.common.vendors import bundled_vendors, visibility_variables
from orchestrator_backends.protocol import Shape

SCRIPT = "repro.py"
_RECIPES = {
    "orchestrator_backends.cpu:CpuAdapter": CPU,
    "orchestrator_backends.xla:XlaAdapter": XLA,
}
_TORCH_CACHES = ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]
_OUR_PLACES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", *visibility_variables().values())
# The C library reads these before Python starts.
_READ_AT_START = ("MALLOC_", "LD_PRELOAD")
_CHECKING_MODULES = (
    "tensors.py",
    "graphs.py",
    "backward.py",
    "tolerance.py",
    "answer.py",
    "compare.py",
)


def recipe_for(subject: Subject) -> Recipe:
    case, result = subject.planned.case, subject.result
    for vendor in bundled_vendors():
        recipe = vendor.repro_recipe(case, result.status, result.phase, result.environment)
        if recipe:
            return recipe
    return _RECIPES.get(case.backend.adapter, UNKNOWN)


def functions_called(subject: Subject) -> list[str]:
    variant = subject.planned.case.variant
    functions = [variant.inputs, variant.fn, variant.prepare, variant.compile]
    functions += [_setup_function(subject), _checks(subject) and variant.reference]
    functions += [
        _checks(subject) and variant.check,
        _names_by_reference(subject) and variant.reference,
    ]
    return [function for function in functions if isinstance(function, str)]


def flags(subject: Subject) -> dict[str, str]:
    """The variables that the case ran under."""
    recorded, backend = subject.result.environment, subject.planned.case.backend
    env = {name: value for name, value in backend.env.items() if not is_secret(name)}
    env |= {key[4:]: value for key, value in recorded.items() if key.startswith("env.")}
    env |= recipe_for(subject).flags
    return dict(sorted(env.items()))


def read_at_start(subject: Subject) -> dict[str, str]:
    return {
        name: value for name, value in flags(subject).items() if name.startswith(_READ_AT_START)
    }


def script_files(subject: Subject, sources: Sources) -> dict[str, str]:
    case, result, recipe = subject.planned.case, subject.result, recipe_for(subject)
    variant, samples = case.variant, case.measure.samples
    env = {
        name: value
        for name, value in flags(subject).items()
        if name not in (*_OUR_PLACES, case.backend.visibility_variable)
        and not name.startswith(_READ_AT_START)
        and not (value.startswith("/") or REDACTED in value)  # of no use on another machine
    }
    memory_limit = (
        result.failure.number if result.failure and result.code == "memory_limit" else None
    )

    compile_options = recipe.compile_options
    if variant.compile_options:
        compile_options = f"**dict({compile_options}) | {variant.compile_options!r}"

    def place(function: str) -> str:
        module, _, name = function.partition(":")
        return repr((sources.module_name(module), name))

    script = _render(
        SCRIPT,
        case=case,
        variant=variant,
        recipe=recipe,
        env=env | recipe.env,
        caches=[*_TORCH_CACHES, *recipe.caches, *variant.cache_env],
        roots=sources.roots,
        shape=_shape_source(case.shape),
        params=variant.params and _shape_source(variant.params),
        offered=_shape_source(variant.params | {"backend": case.backend.file_name}),
        compile_options=compile_options,
        checked_shape=_shape_source(case.shape | variant.check_with),
        checks=_checks(subject),
        has_backward=case.mode != "forward",
        names_by_reference=_names_by_reference(subject),
        tolerance=codec.plain(variant.tolerance),
        setup_function=_setup_function(subject),
        memory_limit_gb=memory_limit and round(memory_limit, 1),
        fewest_calls=max(samples + 1 if samples else case.measure.min_samples, 5),
        place=place,
    )
    files = {SCRIPT: script}
    if _checks(subject) or case.mode != "forward":
        files["repro_check.py"] = _checker()
    for helper in recipe.helpers:
        files[f"{helper.module}.py"] = helper.source
    return files


def _checks(subject: Subject) -> bool:
    """A crash needs no reference, which can take minutes to compute."""
    return subject.result.status == "wrong" or subject.result.phase == "reference"


def _names_by_reference(subject: Subject) -> bool:
    """Whether a name in its config may be that of one of the reference's parameters."""
    case = subject.planned.case
    listed = [*case.variant.mutates, *case.variant.clobbers]
    if case.mode != "forward":
        listed += case.variant.requires_grad
    return any(isinstance(name, str) for name in listed)


def _setup_function(subject: Subject) -> str | None:
    """The function of the shape that the case died in, if it was one."""
    variant = subject.planned.case.variant
    for function in filter(None, [variant.supports, variant.flops, variant.bytes_moved]):
        name = function.partition(":")[2]
        if subject.result.phase == "import" and f", in {name}\n" in subject.log:
            return function.removeprefix("?")
    return None


def _shape_source(shape: Shape) -> str:
    def source(key: str, value: object) -> str:
        is_dtype = key == "dtype" or key.endswith("_dtype")
        return f"torch.{value}" if is_dtype and str(value).isidentifier() else repr(value)

    return "{" + ", ".join(f"{key!r}: {source(key, value)}" for key, value in shape.items()) + "}"


def _checker() -> str:
    """With the worker's own comparison inside, so that both draw the line in one place."""
    imports, bodies = set[str](), []
    for name in _CHECKING_MODULES:
        text = Path(orchestrator_backends.__file__).with_name("worker").joinpath(name).read_text()
        found = [s for s in ast.parse(text).body if isinstance(s, ast.Import | ast.ImportFrom)]
        imports |= {ast.unparse(s) for s in found if not getattr(s, "level", 0)}
        bodies.append("\n".join(text.splitlines()[found[-1].end_lineno :]).strip())
    return _render("repro_check.py", imports="\n".join(sorted(imports)), body="\n\n\n".join(bodies))


def _render(name: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["py"] = repr
    return environment.get_template(f"{name}.jinja").render(values)
