"""The stored record of a webhook's message, which is what lets any machine post a thing once."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Post:
    """Of two records with one `id`, the later counts."""

    id: str
    # The name of the variable that holds the webhook's URL.
    channel: str
    # None for a sweep that could not start.
    sweep_id: str | None
    # Digests of what it tells.
    topics: list[str]
    # The message, for as long as it has not been delivered.
    unsent: str | None
    at: float
