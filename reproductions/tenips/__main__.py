import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from reproductions.output import Report
from reproductions.tenips import completion, sensitivity, unfoldings, video, weights
from reproductions.tenips.problems import PAPER_SIZE, Options

SMALLEST = 16
EXPERIMENTS: dict[str, Callable[[Options], Report]] = {
    "unfoldings": unfoldings.run,
    "uniform": completion.uniform,
    "nonuniform": completion.nonuniform,
    "ranks": completion.ranks,
    "bounds": sensitivity.bounds,
    "steps": sensitivity.steps,
    "video": video.run,
    "weights": weights.run,
}


def main(words: Sequence[str] | None = None) -> dict[str, Report]:
    parser = argparse.ArgumentParser("python -m reproductions.tenips", description="Run the experiments of TenIPS.")
    parser.add_argument("experiments", nargs="*", default=EXPERIMENTS, help=f"any of {', '.join(EXPERIMENTS)}")
    parser.add_argument("--size", type=int, default=PAPER_SIZE, help="the arrays' side; less shrinks every experiment")
    parser.add_argument("--full", action="store_true", help="add the slowest case of `unfoldings`, 8^8")
    parser.add_argument("--video", type=Path, help="a .npy clip of grey levels from 0 to 255; by default synthetic")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"), help="the folder for the plots")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(words)
    if unknown := [name for name in given.experiments if name not in EXPERIMENTS]:
        parser.error(f"no experiment is called {unknown[0]!r}; choose from {', '.join(EXPERIMENTS)}")
    if given.size < SMALLEST:
        parser.error(f"--size must be at least {SMALLEST}")
    try:  # now, rather than after the experiments that come before it
        clip = given.video and video.load_clip(given.video)
    except (OSError, ValueError) as problem:
        parser.error(f"--video: {problem}")
    options, reports = Options(given.size, given.seed, given.full, clip), {}
    for name in given.experiments:
        print(f"## {name}\n", flush=True)
        reports[name] = EXPERIMENTS[name](options)
        reports[name].publish(given.figures / f"tenips-{name}.png")
    return reports


if __name__ == "__main__":
    main()
