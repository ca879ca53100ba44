"""Everything that the manual points to is there."""

import re
from itertools import pairwise
from urllib.parse import urlsplit

from tests.docs.pages import PAGES, inline
from tests.support import ROOT


def links(page):
    """Each relative link's file and anchor."""
    for token in inline(page, "link_open", "image"):
        url = urlsplit(token.attrGet("href") or token.attrGet("src"))
        if not url.scheme:
            yield (page.parent / url.path).resolve() if url.path else page, url.fragment


def anchors(page):
    """As GitHub makes them."""
    titles = (text.content for tag, text in pairwise(PAGES[page]) if tag.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *manual = PAGES
    assert set(manual) <= {file for file, _ in links(readme)}


def test_every_script_test_and_example_that_is_named_exists():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    named = re.findall(r"(?<![\w/])(?:scripts|tests|examples)/[\w/.-]*\w", text)
    assert named and [name for name in named if not (ROOT / name).exists()] == []
