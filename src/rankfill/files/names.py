"""The columns and variables that options name, in any letter case and with wildcards."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from rankfill.containers.axes import listing


def plain_name(name: str) -> str:
    return " ".join(name.casefold().split())


def matches(pattern: str, names: Sequence[str]) -> list[int]:
    """An exact name comes before one in another case, and both before wildcards, so that ``NO2 [ppb]`` is itself."""
    plain = plain_name(pattern)
    return (
        [k for k, name in enumerate(names) if name.strip() == pattern]
        or [k for k, name in enumerate(names) if plain_name(name) == plain]
        or [k for k, name in enumerate(names) if fnmatchcase(plain_name(name), plain.replace("[", "[[]"))]
    )


def find_names(option: str, patterns: Sequence[str], names: Sequence[str], kind: str = "column") -> list[int]:
    """The places of all that the patterns match, each once."""
    places = []
    for pattern in patterns:
        found = matches(pattern, names)
        if not found:
            held = listing([name[:40] for name in names], 20)
            raise ValueError(f"The file has no {kind} {pattern!r} for {option}; it seems to have {held}.")
        if len(found) > 1 and plain_name(names[found[0]]) == plain_name(pattern):
            raise ValueError(f"The file has {len(found)} {kind}s named {pattern!r}. Rename all but one.")
        places += found
    return list(dict.fromkeys(places))


def named_and_ignored(
    value: Sequence[str], ignore: Sequence[str], names: Sequence[str], kind: str = "column"
) -> tuple[list[int], set[int]]:
    """``--ignore`` thins out the wildcards of ``--value``, but not the names that it spells out."""
    spelled = set(map(plain_name, value))
    ignored = {k for k in find_names("--ignore", ignore, names, kind) if plain_name(names[k]) not in spelled}
    named = [k for k in find_names("--value", value, names, kind) if k not in ignored]
    if value and not named:
        raise ValueError(f"--ignore leaves out every {kind} that --value names.")
    return named, ignored


def split_name(setting: str) -> tuple[str, str]:
    """``wspd=99`` as its name and the rest. A setting with no name, such as ``-999`` or ``<=5``, is for all."""
    name, _, rest = setting.rpartition("=")
    if rest and any(letter.isalnum() or letter in "*?" for letter in name):
        return name.strip(), rest
    return "", setting


def settings_for(name: str, settings: Sequence[str]) -> list[str]:
    """Those that are for all, and then those for this name."""
    pairs = list(map(split_name, settings))
    general = [rest for pattern, rest in pairs if not pattern]
    return general + [rest for pattern, rest in pairs if pattern and matches(pattern, [name])]


def require_names(option: str, settings: Sequence[str], names: Sequence[str]) -> None:
    patterns = [pattern for pattern, _ in map(split_name, settings) if pattern]
    find_names(option, patterns, names, "column or variable")


def require_unused(wanted: Sequence[str], taken: Sequence[str], kind: str) -> None:
    for name in wanted:
        if name in taken:
            raise ValueError(f"The file has its own {kind} {name!r}, which the output would overwrite. Rename it.")
