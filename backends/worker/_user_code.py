"""Finding and calling the functions that a config names."""

import ast
import contextlib
import difflib
import importlib
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from .._wire import CaseError, Shape


@contextlib.contextmanager
def importable(folder: str) -> Iterator[None]:
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        if folder in sys.path:
            sys.path.remove(folder)


def find(reference: str) -> Any:
    """The object at `module:name`; None if it is absent and marked optional by a leading `?`."""
    module_name, _, name = reference.removeprefix("?").partition(":")
    try:
        found: Any = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise LookupError(
            f"there is no module '{module_name}' under {sys.path[0]} or in {sys.executable}. "
            "Run from the folder that holds it, or correct its name in the config"
        ) from None
    for part in name.split("."):
        if not hasattr(found, part):
            if reference.startswith("?"):
                return None
            nearest = difflib.get_close_matches(part, dir(found), n=1)
            hint = f"Did you mean '{nearest[0]}'?" if nearest else "Define it there."
            raise LookupError(f"module '{module_name}' has no '{name}'. {hint}")
        found = getattr(found, part)
    return found


def call_with_shape(function: Callable[..., Any], shape: Shape, **offered: object) -> Any:
    """Passes the shape's values by name, and any `offered` that the function asks for by name."""
    parameters = inspect.signature(function).parameters
    values = {name: _as_argument(name, value) for name, value in shape.items()}
    return function(**{name: offered[name] for name in offered if name in parameters} | values)


def normalised_source(function: Callable[..., Any]) -> str:
    """A function's code without comments, layout or docstring."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return ""
    definition = tree.body[0]
    if isinstance(definition, ast.FunctionDef) and ast.get_docstring(definition) is not None:
        del definition.body[0]
    # Python versions disagree on where ast.unparse puts brackets round tuples.
    return ast.unparse(tree).translate(str.maketrans("", "", "()"))


def _as_argument(name: str, value: object) -> object:
    if not (isinstance(value, str) and (name == "dtype" or name.endswith("_dtype"))):
        return value
    import torch

    if not hasattr(torch, value):
        raise CaseError("skipped", f"torch {torch.__version__} has no {value}")
    return getattr(torch, value)
