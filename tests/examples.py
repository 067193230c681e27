"""The Python in a Markdown page. As a script, it runs a page's with nothing but the standard library."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def code_of(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    # Two million steps take an hour. test_processes.py runs that line as it stands, and interrupts it.
    return code.replace("2_000_000", "100")


if __name__ == "__main__":
    exec(code_of(Path(sys.argv[1])).replace("steps=100)", "steps=2010)"), {})
