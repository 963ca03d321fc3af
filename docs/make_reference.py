"""Write docs/reference.md from the docstrings: `python docs/make_reference.py`."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("reference.md")
MODULES = ("rankfill", "rankfill.sklearn", "rankfill.baselines", "rankfill.theory")
_LISTS = ("Parameters", "Attributes", "Returns", "Raises", "Warns")


def reference() -> str:
    """The whole page."""
    index, body = ["| module | names |", "|---|---|"], []
    for module in map(import_module, MODULES):
        items = {name: item for name in module.__all__ if not inspect.ismodule(item := getattr(module, name))}
        names = sorted(items, key=lambda name: (inspect.isclass(items[name]), name))
        links = [f"[{name}](#{(module.__name__ + name).replace('.', '').lower()})" for name in names]
        index.append(f"| `{module.__name__}` | {', '.join(links)} |")
        for name in names:
            body += _entry(f"{module.__name__}.{name}", items[name])
    links = _with_distinct_anchors("\n".join(index))
    head = "`python docs/make_reference.py` writes this page from the docstrings."
    return "\n\n".join(["# API reference", head, links, *body]) + "\n"


def _with_distinct_anchors(index: str) -> str:
    """`fit` and `Fit` have one anchor, so the later heading's is numbered."""
    seen: list[str] = []

    def numbered(match: re.Match[str]) -> str:
        earlier = seen.count(match[1])
        seen.append(match[1])
        return f"(#{match[1]}-{earlier})" if earlier else match[0]

    return re.sub(r"\(#(\w+)\)", numbered, index)


def _entry(name: str, item: Any) -> Iterator[str]:
    yield f"## {name}"
    is_class = inspect.isclass(item)
    if not is_class or "Parameters\n" in (item.__doc__ or ""):  # the other classes are results, which nobody builds
        yield f"```text\n{_call(item.__name__, item)}\n```"
    yield from _sections(item.__doc__)
    for member, own in _members(item).items() if is_class else ():
        is_method = inspect.isfunction(own)
        yield f"### `{_call(f'{item.__name__}.{member}', own) if is_method else f'{item.__name__}.{member}'}`"
        yield from _sections(own.__doc__)


def _members(kind: type) -> dict[str, Any]:
    """Public methods and properties, with those of rankfill's own base classes."""
    found = {}
    for base in reversed(kind.__mro__):
        for name, own in vars(base).items() if base.__module__.startswith("rankfill") else ():
            own = own.__func__ if isinstance(own, classmethod | staticmethod) else own
            if not name.startswith("_") and (inspect.isfunction(own) or isinstance(own, property | cached_property)):
                found[name] = own
    return found


def _call(name: str, item: Any) -> str:
    """Without annotations, whose text changes with the versions of Python and NumPy."""
    given = inspect.signature(item).parameters.values()
    bare = [own.replace(annotation=own.empty) for own in given if own.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(bare)}"


def _sections(docstring: str | None) -> Iterator[str]:
    """NumPy's style as Markdown."""
    opening, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(docstring or ""), flags=re.MULTILINE)
    if opening.strip():
        yield opening.strip().replace("``", "`")
    for title, text in zip(rest[::2], map(str.strip, rest[1::2]), strict=True):
        yield f"**{title}**"
        if title in _LISTS:
            yield "\n".join(map(_bullet, re.split(r"\n+(?=\S)", text.replace("``", "`"))))
        else:
            yield f"```pycon\n{text}\n```" if title == "Examples" else text.replace("``", "`")


def _bullet(item: str) -> str:
    head, _, meaning = item.partition("\n")
    name, _, kind = head.partition(" : ")
    return f"- `{name}`" + f" ({kind})" * bool(kind) + f": {' '.join(meaning.split())}" * bool(meaning)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")
