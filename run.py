"""Set up .venv beside this file, with nothing but Python and pip, and run a command of the project in it.

python run.py rankfill --help
python run.py pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = Path(os.environ.get("RANKFILL_VENV", ROOT / ".venv"))
SCRIPTS = HOME / ("Scripts" if os.name == "nt" else "bin")


def main(command: list[str]) -> int:
    wanted, installed = (ROOT / "pyproject.toml").read_bytes(), HOME / "installed.toml"
    if not installed.exists() or installed.read_bytes() != wanted:
        print(f"Installing into {HOME}", file=sys.stderr)
        venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
        subprocess.run(
            [SCRIPTS / "python", "-m", "pip", "install", "--quiet", "--no-compile", "--editable", f"{ROOT}[test]"],
            check=True,
        )
        installed.write_bytes(wanted)
    return subprocess.call([SCRIPTS / command[0], *command[1:]])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
