"""What is searched: the commits between two, or a list of interpreters."""

from dataclasses import dataclass, field

from orchestrator._errors import UsageError
from orchestrator.plan._overrides import parse_overrides
from orchestrator.plan._sides import SideSpec
from orchestrator.run._checkout import Repository
from orchestrator.run._git import git

KEYS = ("good", "bad", "pythons", "metric")
_USAGE = "Give good=REV and bad=REV, or pythons=GOOD,...,BAD from oldest to newest."


@dataclass(frozen=True)
class Versions:
    are_commits: bool
    good: str
    # Those after `good`, parents first, each with its parents. The last is the bad end.
    parents: dict[str, list[str]]
    titles: dict[str, str] = field(default_factory=dict)

    @property
    def bad(self) -> str:
        return list(self.parents)[-1]

    def side(self, name: str, version: str) -> SideSpec:
        return SideSpec(name, rev=version) if self.are_commits else SideSpec(name, python=version)

    def label(self, version: str) -> str:
        if not self.are_commits:
            return version
        return f"{version[:10]} {self.titles.get(version, '')}".strip()


def own_settings(words: list[str]) -> dict[str, str]:
    return {setting.key: setting.value for setting in parse_overrides(words) if setting.value}


def versions_of(settings: dict[str, str]) -> Versions:
    given = settings.keys() - {"metric"}
    if given == {"good", "bad"}:
        return _commits(settings["good"], settings["bad"])
    if given != {"pythons"}:
        raise UsageError(f"bisect needs two ends. {_USAGE}")
    paths = [
        path.strip() for path in settings["pythons"].removeprefix("[").removesuffix("]").split(",")
    ]
    if len(paths) < 2 or len(set(paths)) < len(paths) or "" in paths:
        raise UsageError(f"pythons= needs two or more different interpreters. {_USAGE}")
    return Versions(False, paths[0], {path: [paths[i]] for i, path in enumerate(paths[1:])})


def _commits(good_name: str, bad_name: str) -> Versions:
    repository = Repository.here("bisect")
    good, bad = repository.commit_of("good", good_name), repository.commit_of("bad", bad_name)
    if good == bad:
        raise UsageError(f"good and bad are one commit, {good[:10]}. Name two.")
    if git(repository.root, "rev-list", "--max-count=1", f"{bad}..{good}"):
        raise UsageError(
            f"good={good_name} is not an ancestor of bad={bad_name}. "
            "Swap them, or take their `git merge-base` as good."
        )
    listing = ("rev-list", "--topo-order", "--reverse", "--format=%P%x09%s", f"{good}..{bad}")
    lines = git(repository.root, *listing).split("\n")
    parents, titles = {}, {}
    for header, about in zip(lines[0::2], lines[1::2], strict=False):
        commit, (own, _, title) = header.removeprefix("commit "), about.partition("\t")
        parents[commit], titles[commit] = own.split(), title
    return Versions(True, good, parents, titles)
