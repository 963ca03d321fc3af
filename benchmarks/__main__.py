import argparse
from importlib import import_module
from pathlib import Path

TABLES = ["real", "peers", "interfaces", "width"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description="Print the tables of docs/performance.md.")
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--data", type=Path, help="the folder of real arrays; without it, their table is left out")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="the names of some rows of peers")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if "real" in arguments.tables and arguments.data is None:
        parser.error("the table of real arrays needs --data FOLDER")
    extras = {"real": [arguments.data], "peers": [arguments.only]}
    for table in arguments.tables or TABLES[arguments.data is None :]:
        import_module(f"benchmarks.{table}").main(arguments.seed, *extras.get(table, []))
        print()
