import argparse
from importlib import import_module

TABLES = ["peers", "interfaces", "width"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description="Print the tables of docs/performance.md.")
    parser.add_argument("tables", nargs="*", default=TABLES, help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for table in arguments.tables:
        import_module(f"benchmarks.{table}").main(arguments.seed)
        print()
