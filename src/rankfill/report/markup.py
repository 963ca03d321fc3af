"""HTML in which all text is escaped, unless it was made here."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

Content: TypeAlias = "str | Iterable[Content] | None"

ACCENT, MUTED = "#d9590f", "#9aa7b8"


class Html(str):
    """Text that is markup already."""


def joined(content: Content) -> Html:
    if isinstance(content, str):
        return content if isinstance(content, Html) else Html(escape(content))
    return Html("".join(map(joined, content or ())))


def tag(name: str, *content: Content, **attributes: str) -> Html:
    """An attribute that is a Python keyword takes a trailing underscore."""
    listed = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{listed}>{joined(content)}</{name}>")


def bars(rows: Sequence[tuple[str, float, str]], marked: str | None = None) -> Html:
    """A bar chart of names, sizes and the sizes in words. It is styled in place, as notebooks drop style sheets."""
    longest, cell = max(size for _, size, _ in rows) or 1.0, "padding:3px 12px 3px 0;border:0;background:none;"

    def row(name: str, size: float, text: str) -> Html:
        colour, weight = (ACCENT, 600) if name == marked else (MUTED, 400)
        bar = tag(
            "div", style=f"width:{size / longest:.1%};min-width:1px;height:12px;border-radius:2px;background:{colour}"
        )
        return tag(
            "tr",
            tag("th", name, scope="row", style=f"{cell}text-align:left;white-space:nowrap;font-weight:inherit"),
            tag("td", bar, style=f"{cell}width:55%"),
            tag("td", text, style=f"{cell}text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums"),
            style=f"background:none;font-weight:{weight}",
        )

    look = "width:100%;max-width:680px;border-collapse:collapse;color:inherit;font:inherit"
    return tag("table", (row(*each) for each in rows), style=look)


def percent(share: float) -> str:
    """Never rounded to none or to all."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.1 else f"{share:.0%}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
