"""The public names and signatures, against those promised in api.txt and against the stub."""

import __future__

import ast
import functools
import inspect
import re
from pathlib import Path

import pytest
import tessera
import tessera.torch
from tessera import _core

LINES = Path(__file__).with_name("api.txt").read_text().splitlines()
PROMISES = [
    re.fullmatch(r"([\w.]+)(\(.*\))?(?: is (.*))?", line).groups()
    for line in LINES
    if line and not line.startswith("#")
]


def parse(parameters, defaults=()):
    """The parameters of a signature's text, without their annotations."""
    function = ast.parse(f"def f{parameters}: ...")
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            node.annotation = None
    names = {"defaults": defaults}
    exec(ast.unparse(function), names)
    return list(inspect.signature(names["f"]).parameters.values())


def parameters_of(function):
    if isinstance(function, type) and hasattr(function.__init__, "__nb_signature__"):
        return parameters_of(function.__init__)[1:]
    if not hasattr(function, "__nb_signature__"):
        found = inspect.signature(function).parameters.values()
        return [parameter.replace(annotation=parameter.empty) for parameter in found]
    text, _, defaults = function.__nb_signature__[0]
    text = text[text.index("(") :].split(" -> ")[0]
    return parse(re.sub(r"\\=?(\d+)", r"defaults[\1]", text), defaults)


def members(owner):
    names = {*vars(owner), *getattr(owner, "__dataclass_fields__", ())}
    return {name for name in names if not name.startswith("_")}


def find(path):
    def member(owner, name):
        return getattr(owner, "__dataclass_fields__", {}).get(name) or getattr(owner, name)

    return functools.reduce(member, path.split("."), tessera)


@pytest.mark.parametrize(("path", "signature", "bases"), PROMISES, ids=[p[0] for p in PROMISES])
def test_promise(path, signature, bases):
    """A signature may gain optional parameters, if no earlier one moves."""
    found = find(path)
    for base in bases.split(", ") if bases else ():
        assert issubclass(found, eval(base, dict(vars(tessera))))
    if signature is None:
        assert isinstance(found, type) or path.endswith("__") or not callable(found)
        return
    promised, actual = parse(signature), parameters_of(found)
    for index, parameter in enumerate(promised):
        assert parameter in (
            actual if parameter.kind is parameter.KEYWORD_ONLY else [actual[index]]
        )
    assert all(p in promised or p.default is not p.empty for p in actual)


def test_nothing_is_public_by_accident():
    promised = {path for path, _, _ in PROMISES}
    for path, signature, _ in PROMISES:
        promised |= {f"{path}.{parameter.name}" for parameter in parse(signature or "()")}
    for prefix, module in [("", tessera), ("torch.", tessera.torch)]:
        assert members(module) - {"torch"} == set(module.__all__) - {"__version__"}
        for name in module.__all__:
            found = getattr(module, name)
            inner = members(found) if isinstance(found, type) else ()
            assert {prefix + name, *(f"{prefix}{name}.{member}" for member in inner)} <= promised


def test_stub_matches_the_extension():
    path, stub = Path(_core.__file__).with_name("_core.pyi"), {"__name__": "stub"}
    exec(compile(path.read_text(), path, "exec", __future__.annotations.compiler_flag), stub)
    declared = {name for name, value in stub.items() if getattr(value, "__module__", 0) == "stub"}
    declared -= {"_Array"}
    assert declared == members(_core) - {"NOTICE_BYTES"}
    for name in declared:
        ours, real = stub[name], getattr(_core, name)
        assert members(ours) == (members(real) if isinstance(real, type) else set())
        if name not in ("Placement", "Group", "Batch", "Request"):  # They have no constructor.
            assert parameters_of(ours) == parameters_of(real)
        for member in members(ours):
            left, right = getattr(ours, member), getattr(real, member)
            assert isinstance(left, property) == isinstance(right, property), member
            assert isinstance(left, property) or parameters_of(left) == parameters_of(right)
