"""Which version to try next, in a history that may branch and may have holes."""

from collections.abc import Mapping, Sequence


class Search:
    """`parents` holds all that may be the first bad version, parents first. The last is bad."""

    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        self._bit = {name: 1 << index for index, name in enumerate(parents)}
        # Sets of versions, as bits: each with all that it descends from.
        self._ancestry: dict[str, int] = {}
        for name, own in parents.items():
            self._ancestry[name] = self._bit[name]
            for parent in own:
                self._ancestry[name] |= self._ancestry.get(parent, 0)
        self.bad = list(parents)[-1]
        self._open = self._ancestry[self.bad]
        self._skipped: set[str] = set()

    @property
    def candidates(self) -> list[str]:
        return [name for name, bit in self._bit.items() if bit & self._open]

    def next(self) -> str | None:
        """The version that halves the candidates best. None when no untried one is left."""
        count = self._open.bit_count()
        sizes = {name: (self._ancestry[name] & self._open).bit_count() for name in self.candidates}
        holes = [sizes[name] for name in self._skipped if name in sizes]

        def worth(name: str) -> float:
            # Commits that do not run come in rows, so their neighbours are a poor bet.
            clearance = min((abs(sizes[name] - hole) for hole in holes), default=count)
            return min(sizes[name], count - sizes[name], 2 * clearance + 0.5)

        untried = [name for name in sizes if name != self.bad and name not in self._skipped]
        return max(untried, key=worth, default=None)

    def mark(self, name: str, is_bad: bool | None) -> None:
        """None: it could not be told."""
        if is_bad is None:
            self._skipped.add(name)
        elif is_bad:
            self.bad, self._open = name, self._open & self._ancestry[name]
        else:
            self._open &= ~self._ancestry[name]
