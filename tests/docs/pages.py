"""The README and the manual, parsed."""

from markdown_it import MarkdownIt

from tests.support import ROOT

_PARSER = MarkdownIt().enable("table")
PAGES = {
    page: _PARSER.parse(page.read_text("utf-8"))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def inline(page, *kinds):
    return [part for token in PAGES[page] for part in token.children or [] if part.type in kinds]
