#!/usr/bin/env python3
"""Compare libraries built with -g, and their headers' constants, with a baseline; or write it."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

ABIDW = """abidw --exported-interfaces-only --drop-undefined-syms --no-corpus-path --no-elf-needed
    --no-architecture --no-parameter-names --type-id-style hash""".split()

# What libabigail calls harmless includes renamed fields and lost consts, which break sources.
ABIDIFF = "abidiff --harmless --no-added-syms --no-default-suppression".split()

# Only the library makes these, so they may grow without a struct_size.
OPEN_STRUCTS = {
    "tsr_call",
    "tsr_case",
    "tsr_instruction",
    "tsr_placed_tensor",
    "tsr_solution",
    "tsr_stored_tensor",
    "tsr_stored_weight",
    "tsr_strategy",
    "tsr_value",
}


def output(*command: str | Path, given: str | None = None) -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def make_opaque(struct: Element) -> None:
    del struct[:]
    struct.text = None
    struct.attrib.pop("size-in-bits", None)
    struct.set("is-declaration-only", "yes")


def reachable(roots: list[Element], types: dict[str, Element]) -> list[Element]:
    found: dict[str, Element] = {}
    pending = list(roots)
    while pending:
        for node in pending.pop().iter():
            for key in (node.get("type-id"), node.get("naming-typedef-id")):
                if key in types and key not in found:
                    found[key] = types[key]
                    pending.append(types[key])
    return list(found.values())


def public_abi(library: Path) -> Element:
    """The exported functions and the public types that they reach, free of paths and of the
    sources' order. abidw's own filter goes by base name, so it takes src/mesh/mesh.h for public."""
    corpus = ElementTree.fromstring(output(*ABIDW, library))
    units = corpus.findall("abi-instr")
    nodes = [node for unit in units for node in unit]
    types = {node.attrib["id"]: node for node in nodes if "id" in node.attrib}
    exported = {node.get("elf-symbol-id"): node for node in nodes if node.get("elf-symbol-id")}
    if not exported or len(exported) < len(list(corpus.iter("elf-symbol"))):
        sys.exit(f"{library} lacks debugging information for some of its symbols")

    for node in types.values():
        is_public = "include/tessera/" in node.get("filepath", "")
        if node.tag in ("class-decl", "union-decl") and not is_public:
            make_opaque(node)
    for parameter in corpus.iter("parameter"):  # A definition's `const int n` is its own affair.
        qualified = types.get(parameter.get("type-id", ""))
        if qualified is not None and qualified.tag == "qualified-type-def":
            parameter.set("type-id", qualified.attrib["type-id"])

    kept = [*exported.values(), *reachable(list(exported.values()), types)]
    for unit in units:
        corpus.remove(unit)
    merged = ElementTree.SubElement(corpus, "abi-instr", {"address-size": "64", "path": "public"})
    merged.extend(sorted(kept, key=lambda n: (n.tag, n.get("name", ""), n.get("id", ""))))
    for node in merged.iter():
        for key in ("filepath", "line", "column"):
            node.attrib.pop(key, None)
    return corpus


def write(corpus: Element, path: Path) -> None:
    ElementTree.indent(corpus)
    path.write_text(ElementTree.tostring(corpus, encoding="unicode") + "\n")


def hide_new_fields(new: Element, old: Element) -> None:
    """Makes a struct that may grow as long as it was. Unless it is open, a field added in old
    padding stays, to be reported: a program built earlier leaves that padding undefined."""
    old_fields = {member.attrib["layout-offset-in-bits"]: member[0] for member in old}
    is_open = old.get("name") in OPEN_STRUCTS
    if "0" not in old_fields or not (is_open or old_fields["0"].get("name") == "struct_size"):
        return
    size = int(old.attrib["size-in-bits"])
    first_new = max(map(int, old_fields)) + 1 if is_open else size
    for member in list(new):
        offset = member.attrib["layout-offset-in-bits"]
        if int(offset) >= first_new:
            new.remove(member)
            new.set("size-in-bits", str(size))
        elif offset in old_fields and old_fields[offset].attrib["name"].startswith("reserved"):
            member[0].set("name", old_fields[offset].attrib["name"])


def hide_additions(corpus: Element, baseline: Element) -> None:
    """Leaves out the growth that is allowed, so that any difference left is a break. A suppression
    rule would hide every other change to the same type too."""
    earlier = {(node.tag, node.get("name")): node for node in baseline.findall("abi-instr/*")}
    values = {node.get("name") for node in baseline.iter("enumerator")}
    for node in corpus.findall("abi-instr/*"):
        old = earlier.get((node.tag, node.get("name")))
        if old is not None and node.tag == "class-decl":
            hide_new_fields(node, old)
        for value in node.findall("enumerator") if old is not None else []:
            if value.get("name") not in values:
                node.remove(value)


def library_holds(library: Path, baseline: Path, scratch: Path) -> bool:
    corpus = public_abi(library)
    hide_additions(corpus, ElementTree.parse(baseline).getroot())
    write(corpus, scratch / baseline.name)
    done = subprocess.run([*ABIDIFF, baseline, scratch / baseline.name], capture_output=True)
    if done.returncode:
        print((done.stdout + done.stderr).decode())
    return done.returncode == 0


def constants(include: Path, scratch: Path) -> list[str]:
    """A line for each macro and enumerator, with its value if it is a number. Clients compile these
    in, and a library's functions need not mention them."""
    headers = sorted(path for path in include.glob("tessera/*.h") if path.name != "mpi.h")
    source = "".join(f"#include <tessera/{header.name}>\n" for header in headers)
    cc = [*os.environ.get("CC", "cc").split(), f"-I{include}", "-x", "c", "-"]
    defined = output(*cc, "-E", "-dM", given=source)
    macros = dict(re.findall(r"^#define (TSR_(?!VERSION)\w+)(.*)", defined, re.M))
    numbers = {
        name for name, body in macros.items() if re.match(r" [-(~]*(\d|INT|TSR_\w+\b(?!\())", body)
    }
    numbers |= set(re.findall(r"\bTSR_\w+", output(*cc, "-E", "-P", given=source)))
    prints = "".join(f'printf("{name} %.21Lg\\n", (long double){name});\n' for name in numbers)
    program = f"{source}#include <stdio.h>\nint main(void) {{ {prints} }}"
    output(*cc, "-o", scratch / "constants", given=program)
    return sorted([*output(scratch / "constants").splitlines(), *(set(macros) - numbers)])


def constants_hold(lines: list[str], baseline: Path) -> bool:
    now = {line.split()[0]: line for line in lines}
    lost = [line for line in baseline.read_text().splitlines() if line not in lines]
    for line in lost:
        print(f"{line} is now {now.get(line.split()[0], 'gone')}")
    return not lost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="write the baseline")
    parser.add_argument("baseline", type=Path, help="its directory")
    parser.add_argument("include", type=Path, help="the directory that holds tessera/")
    parser.add_argument("libraries", type=Path, nargs="+")
    given = parser.parse_args()
    libraries = {given.baseline / f"{path.stem}.abi": path for path in given.libraries}

    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        lines = constants(given.include, scratch)
        if given.update:
            (given.baseline / "constants.txt").write_text("\n".join(lines) + "\n")
            for baseline, library in libraries.items():
                write(public_abi(library), baseline)
        results = {"constants": constants_hold(lines, given.baseline / "constants.txt")}
        for baseline, library in libraries.items():
            results[baseline.stem] = library_holds(library, baseline, scratch)

    for name, holds in results.items():
        print(
            f"abi: {name}: {'written' if given.update and holds else 'kept' if holds else 'BROKEN'}"
        )
    for baseline in sorted(set(given.baseline.glob("*.abi")) - set(libraries)):
        print(f"abi: {baseline.stem}: skipped, since it was not built")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"abi: {error}")
