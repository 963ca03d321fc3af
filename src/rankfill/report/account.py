"""What is said of a completion, and its compact form for notebooks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rankfill.compute.arrays import Array
from rankfill.report.markup import Html, bars, number, tag

OURS = "This fill"
SIMPLE = {"mean": "The mean", "interpolation": "Linear interpolation"}


@dataclass(frozen=True)
class Account:
    headline: str
    size: str
    choices: Sequence[str] = ()
    doubts: Sequence[str] = ()
    leader: tuple[str, float] | None = None  # the model with the largest share, and that share
    errors: dict[str, float] = field(default_factory=dict)  # RMSEs, by the name to show
    is_relative: bool = False  # whether they are in each variable's standard deviations
    cause: Sequence[str] = ()  # why cells are missing, as lines of the printed result
    is_corrected: bool = False
    expected: float = float("nan")  # the RMSE at the real gaps
    variables: Sequence[Sequence[str]] = ()  # each one's name, fills, expected error and kind
    by_length: dict[str, float] = field(default_factory=dict)  # the expected RMSE in gaps of each length

    @property
    def unit(self) -> str:
        return "standard deviations of each variable" if self.is_relative else "the data's units"

    def error_bars(self) -> Html:
        return bars(
            [(name, error, number(error)) for name, error in sorted(self.errors.items(), key=lambda p: p[1])], OURS
        )


@dataclass(frozen=True, eq=False)
class RankAccount:
    claim: str
    reasons: Sequence[str]
    status: str | None = None  # as `determine_rank` gives it
    facts: Sequence[tuple[str, str]] = ()  # what the pattern of cells shows at that rank
    factors: list[Array] | None = None  # of a matrix or CP fit that leads the fill, or is exact


def compact(account: Account) -> Html:
    """It sets no colour of text or ground, so that it suits dark themes too."""
    remarks = [*account.choices, *account.cause, *account.doubts]
    when = ", before the correction" if account.is_corrected else ""
    caption = tag("div", f"RMSE on hidden cells{when}, in {account.unit}", style="margin-top:8px;opacity:0.7")
    return tag(
        "div",
        tag("div", tag("b", account.headline), f" in {account.size}", style="margin-bottom:4px"),
        (tag("div", remark) for remark in remarks),
        [caption, account.error_bars()] if account.errors else None,
        style="max-width:680px;line-height:1.5",
    )
