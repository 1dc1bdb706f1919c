"""Writes block N of C code in PAGE.md to PAGE_N.inc, for a test here to include.

Usage: extract.py OUTPUT_DIRECTORY PAGE...    Fails if no test includes some block.
"""

import re
import sys
from pathlib import Path


def main(output, pages):
    tests = "".join(source.read_text() for source in Path(__file__).parent.glob("*.c"))
    output.mkdir(parents=True, exist_ok=True)
    written = set()
    for page in pages:
        text = page.read_text(encoding="utf-8")
        for number, block in enumerate(re.finditer(r"^```c\n(.*?)^```", text, re.M | re.S), 1):
            file = output / f"{page.stem.lower()}_{number}.inc"
            line = text.count("\n", 0, block.start(1)) + 1
            if f'#include "{file.name}"' not in tests:
                sys.exit(f"{page}:{line}: nothing in tests/docs includes {file.name}")
            code = f'#line {line} "{page}"\n{block[1]}'.encode()
            if not file.exists() or file.read_bytes() != code:
                file.write_bytes(code)
            written.add(file)
    for stale in set(output.glob("*.inc")) - written:
        stale.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]), map(Path, sys.argv[2:]))
