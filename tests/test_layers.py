"""The imports between folders follow the diagram in docs/design.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
ARROWS = re.findall(r"(\w+) --> (\w+)", (ROOT / "docs/design.md").read_text("utf-8"))


def below(folder):
    return {name for upper, lower in ARROWS if upper == folder for name in (lower, *below(lower))}


def test_the_diagram_matches_the_imports():
    found, package = set(), ROOT / "src/rankfill"
    for path in package.rglob("*.py"):
        folder = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rankfill.") and not folder.startswith("_"):
                found.add((folder, node.module.split(".")[1]))
    assert {(upper, lower) for upper, lower in found if lower not in {upper, *below(upper)}} == set()
    assert set(ARROWS) <= found
