"""Libraries export just what their headers declare, and archives define no name that a user
might. Usage: test_exports.py LIBRARY..."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

LIBRARIES = [Path(argument) for argument in sys.argv[1:] if not argument.endswith(".a")]
ARCHIVES = [Path(argument) for argument in sys.argv[1:] if argument.endswith(".a")]
HEADERS = Path(__file__).parents[2] / "include" / "tessera"


def library_of(header):
    return f"libtessera_{header.stem}" if header.stem in ("mpi", "cuda") else "libtessera"


def declared(library):
    headers = [h for h in HEADERS.glob("*.h") if library_of(h) == library.name.split(".")[0]]
    text = re.sub(r"/\*.*?\*/", "", "".join(h.read_text() for h in headers), flags=re.S)
    return set(re.findall(r"^TSR_API\s[^;(]*?(\w+)\s*[(;]", text, re.M))


def exported(library):
    """The default version of each symbol. A version's own name is listed as an absolute symbol."""
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    rows = [line.split() for line in listing.splitlines() if not re.search(r"\w@\w", line)]
    return dict(symbol.partition("@@")[::2] for _, kind, symbol in rows if kind != "A")


class Exports(unittest.TestCase):
    def test_exports(self):
        self.assertTrue(LIBRARIES)
        for library in LIBRARIES:
            with self.subTest(library.name):
                symbols = exported(library)
                self.assertTrue(symbols)
                self.assertEqual(set(symbols), declared(library))
                for name, version in symbols.items():
                    self.assertRegex(name, r"^tsr_")
                    self.assertRegex(version, r"^TESSERA_\d+\.\d+$", name)

    def test_archives(self):
        self.assertEqual(len(ARCHIVES), len(LIBRARIES))
        defined = []
        for archive in ARCHIVES:
            listing = subprocess.check_output(["nm", "-g", "--defined-only", archive], text=True)
            names = re.findall(r"^\w+ [^VWu] (\S+)$", listing, re.M)  # Weak ones cannot clash.
            self.assertEqual({name for name in names if name[:4] == "tsr_"}, declared(archive))
            defined += names
        # nvcc exports what is in a nameless namespace, under a name that is unique to the file.
        ours = r"tsri?_|_Z.*(tsri|_GLOBAL__N_)|__odr_asan"
        self.assertEqual([name for name in defined if not re.match(ours, name)], [])
        self.assertEqual(len(defined), len(set(defined)))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
