import pytest

from orchestrator.config import library
from orchestrator.config.load import load_config


@pytest.fixture
def remembered_compositions():
    """None here, where composing is under test."""


@pytest.fixture
def load(tmp_path):
    """Saves configs by their place under conf/, and loads them with the overrides."""

    def config(files, *words):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        library._files.cache_clear()
        return load_config(list(words), str(tmp_path))

    return config
