"""Hydra's composition, over the library's files."""

import re
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from orchestrator.config import yaml_loader
from orchestrator.config.library import BUNDLED, PROJECT_FILE, Library
from orchestrator.errors import UsageError

_SCHEME = "orchestrator"
_LONG = 1000
_ONE_FILE = ("cluster", "tracking")
_lists: dict[str, list[Any]] = {}


class _LibrarySource(ConfigSource):
    """Hydra's own source would let a bundled file win, and miss `.yml` and duplicate keys."""

    @staticmethod
    def scheme() -> str:
        return _SCHEME

    @property
    def _library(self) -> Library:
        assert _LibraryPath.library
        return _LibraryPath.library

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._library.find(config_path)
        assert file
        text = yaml_loader.read_text(file)
        data = yaml_loader.parse(text, file)
        if config_path.partition(".")[0] == PROJECT_FILE and (others := data.keys() - {"build"}):
            raise UsageError(f"{file} takes only `build`, not {min(map(repr, others))}.")
        # In a suite, `cluster: inline` chooses a file, as an override does.
        if config_path.startswith("suite/"):
            _take_choices(data)
            for group in _ONE_FILE:
                if isinstance(data.get(group), str):
                    (name,) = self._library.select(group, [data.pop(group)])
                    data.setdefault("defaults", []).append({f"override /{group}": name})
        try:
            config = OmegaConf.create(set_aside(data))
        except OmegaConfBaseException as error:
            raise UsageError(f"{file}: {_first_line(error)}") from None
        # Where a file lands is decided by its group, whatever its header says.
        return ConfigResult(self.provider, self.full_path(), config, header={"package": None})

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return bool(self._library.files(config_path))

    def is_config(self, config_path: str) -> bool:
        return self._library.find(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        return sorted(self._library.files(config_path))


def _take_choices(suite: dict[str, Any]) -> None:
    """`defaults: [/kernel: lora]` selects as `kernel: lora` does. Hydra would merge the files."""
    kept, overrides = [], []
    for entry in suite.get("defaults", []):
        key = next(iter(entry)) if isinstance(entry, dict) and len(entry) == 1 else ""
        group = re.sub(r"^(override |optional )?/?", "", key)
        if group in ("kernel", "backend"):
            suite.setdefault(group, entry[key])
        elif group in _ONE_FILE:
            overrides.append({f"override /{group}": entry[key]})
        else:
            kept.append(entry)
    if "defaults" in suite:
        suite["defaults"] = kept + overrides


class _LibraryPath(SearchPathPlugin):
    library: Library | None = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.library:
            search_path.append(_SCHEME, f"{_SCHEME}://library")


def compose_files(library: Library, choices: dict[str, str]) -> DictConfig:
    """config.yaml with `choices`: the option for each group, as in `+kernel@k0`: `lora`."""
    overrides = [
        f"{group}={QuotedString(name, Quote.single).with_quotes()}"
        for group, name in choices.items()
    ]
    Plugins.instance().register(_LibrarySource)
    Plugins.instance().register(_LibraryPath)
    _LibraryPath.library = library
    try:
        # A package without YAML files. `initialize` would read the source of the whole stack.
        with initialize_config_module("orchestrator.config", version_base="1.3"):
            config = compose("config", overrides)
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if isinstance(error.__cause__, UsageError):
            raise error.__cause__ from None
        raise UsageError(f"cannot compose the configs: {_first_line(error)}") from None
    except RecursionError:
        raise UsageError("a config includes itself through `defaults`. Remove that.") from None
    finally:
        _LibraryPath.library = None
    OmegaConf.set_struct(config, False)
    # In place of Hydra's own, which answers only inside an application that Hydra has launched.
    OmegaConf.register_new_resolver("hydra", _hydra_value, replace=True)
    return config


def _hydra_value(key: str) -> str:
    if key != "runtime.cwd":
        raise ValueError(f"${{hydra:{key}}} has no value here; only ${{hydra:runtime.cwd}} has")
    return str(Path.cwd())


def defaults() -> DictConfig:
    file = BUNDLED / "config.yaml"
    return OmegaConf.create(yaml_loader.parse(yaml_loader.read_text(file), file))


def resolved(node: Any, origin: object) -> Any:
    """Plain data, with `${...}` filled in."""
    try:
        return put_back(OmegaConf.to_container(node, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise UsageError(f"{origin}: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def set_aside(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: set_aside(value) for key, value in data.items()}
    if not isinstance(data, list):
        return data
    if len(data) < _LONG or re.search(r"\$\{|\?\?\?", repr(data)):
        return [set_aside(item) for item in data]
    name = f"\0list {len(_lists)}"
    _lists[name] = data
    return name


def put_back(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: put_back(value) for key, value in data.items()}
    if isinstance(data, list):
        return [put_back(item) for item in data]
    return _lists.get(data, data) if isinstance(data, str) else data
