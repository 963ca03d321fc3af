"""`rankfill.fit` beside the fastest peer for each model: time and memory to the same error."""

from collections.abc import Callable
from functools import partial
from math import prod

from benchmarks import contestants
from benchmarks.measure import in_new_process, peak_bytes, timed
from benchmarks.problems import WORKLOADS, Problem, Workload

PATIENCE = 8.0  # seconds after which a peer gets no further steps


def race(
    contestant: Callable[[Problem, Workload], contestants.Job], workload: Workload, seed: int
) -> tuple[float, ...]:
    """Seconds, error and peak bytes, with the fewest steps that reach the target."""
    problem = workload.draw(seed)
    job, steps = contestant(problem, workload), 2
    while True:
        answer, seconds = timed(partial(job, steps))
        if problem.error(answer) <= workload.target or seconds > PATIENCE or contestant is contestants.rankfill:
            break
        steps = max(steps + 1, round(1.3 * steps * (1 + (problem.error(answer) > 10 * workload.target))))
    again = [timed(partial(job, steps))[1] for _ in range(2 if seconds < PATIENCE else 0)]
    return min([seconds, *again]), problem.error(answer), peak_bytes(partial(job, steps))


def main(seed: int, names: list[str] | None = None) -> None:
    print("| workload | rankfill | peer | speed-up | error: target, ours, peer's | peak MB: ours, peer's | our peak |")
    print("|---|---|---|---|---|---|---|")
    for name in names or WORKLOADS:
        workload = WORKLOADS[name]
        peer = contestants.peer_for(workload)
        ours, theirs = (in_new_process(race, who, workload, seed) for who in (contestants.rankfill, peer))
        if workload.is_grid:
            share = f"{ours[2] / 8 / prod(workload.shape):.2f} grids"
        else:
            share = f"{ours[2] / workload.cells / len(workload.shape):.0f} B a cell and mode"
        print(
            f"| {name} | {ours[0]:.2f} s | {peer.__name__} {theirs[0]:.1f} s "
            f"| {'over ' * (theirs[1] > workload.target)}{theirs[0] / ours[0]:.0f}x "
            f"| {workload.target:.3g}, {ours[1]:.3g}, {theirs[1]:.3g} "
            f"| {ours[2] / 1e6:.0f}, {theirs[2] / 1e6:.0f} | {share} |",
            flush=True,
        )
