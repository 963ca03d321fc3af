import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from reproductions.output import Report
from reproductions.rank import gaps, thresholds
from reproductions.rank.problems import FULL, SMALL, Plan

FIGURES: dict[str, Callable[[Plan], Report]] = {
    "1": partial(thresholds.run, thresholds.NARROW),
    "2": partial(thresholds.run, thresholds.WIDE),
    "3": partial(gaps.by_rank, 0.46, 59),
    "4": partial(gaps.by_rank, 0.50, 21),
    "5": partial(gaps.by_rank, 0.54, 9),
    "6": partial(gaps.by_rank, 0.58, 6),
    "7": partial(gaps.by_rate, gaps.CP),
    "8": partial(gaps.by_rate, gaps.TUCKER),
    "9": partial(gaps.by_rate, gaps.TRAIN),
}


def main(words: Sequence[str] | None = None) -> dict[str, Report]:
    parser = argparse.ArgumentParser("python -m reproductions.rank", description="Redraw the rank paper's figures.")
    parser.add_argument("numbers", nargs="*", default=FIGURES, help="the figures, from 1 to 9; by default all")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--full", dest="plan", action="store_const", const=FULL, help="the paper's ranks and repeats")
    sizes.add_argument("--small", dest="plan", action="store_const", const=SMALL, help="small arrays, as a check")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"), help="the folder for the plots")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(words)
    if unknown := [number for number in given.numbers if number not in FIGURES]:
        parser.error(f"there is no figure {unknown[0]!r}; choose from 1 to 9")
    if given.seed < 0:
        parser.error("--seed must not be negative")
    plan, reports = replace(given.plan or Plan(), seed=given.seed), {}
    for number in given.numbers:
        print(f"## Figure {number}\n", flush=True)
        reports[number] = FIGURES[number](plan)
        reports[number].publish(given.figures / f"rank-{number}.png")
    return reports


if __name__ == "__main__":
    main()
