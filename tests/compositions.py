"""Hydra would be most of a scripted sweep's time, and many tests give it the same files."""

import pickle

from orchestrator.config.compose import compose_files

_composed = {}


def compose_once(library, choices):
    files = [
        (file.relative_to(folder), file.read_bytes())
        for folder in library.user_dirs
        for file in sorted(folder.rglob("*"))
        if file.is_file()
    ]
    key = repr([choices, files])
    if key not in _composed:
        _composed[key] = pickle.dumps(compose_files(library, choices))
    return pickle.loads(_composed[key])
