"""Write sensors.csv: synthetic temperatures of 8 rooms, for 14 days of 24 hours, with a quarter of them lost."""

import csv
from datetime import date, timedelta
from pathlib import Path

import numpy as np

ROOMS = ["attic", "cellar", "garage", "hall", "kitchen", "lab", "office", "porch"]
DAYS = [date(2024, 3, 1) + timedelta(k) for k in range(14)]


def main() -> None:
    rng = np.random.default_rng(0)
    hours = np.arange(24)
    base = rng.uniform(12, 20, (len(ROOMS), 1, 1))
    sun = np.einsum("r,d,h->rdh", rng.uniform(0, 5, 8), rng.uniform(0.3, 1.3, 14), np.sin((hours - 8) * np.pi / 12))
    heating = np.einsum("r,d,h->rdh", rng.uniform(0, 4, 8), [day.weekday() < 5 for day in DAYS], abs(hours - 13) < 6)
    readings = base + sun + heating + 0.2 * rng.normal(size=sun.shape)
    with Path(__file__).with_name("sensors.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["room", "day", "hour", "celsius"])
        for (room, day, hour), reading in np.ndenumerate(readings):
            if rng.random() > 0.25:
                writer.writerow([ROOMS[room], DAYS[day], hour, f"{reading:.1f}"])


if __name__ == "__main__":
    main()
