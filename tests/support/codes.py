"""Finding the error and warning codes that the source can give."""

import ast
from functools import cache
from typing import get_args

from tests.support.samples import ROOT
from uace.contract.parts import Part


@cache
def _files():
    paths = (path for top in ("uace", "service", "workers") for path in (ROOT / top).rglob("*.py"))
    return {path: list(ast.walk(ast.parse(path.read_text()))) for path in paths}


@cache
def _calls():
    calls = ((path, node) for path, nodes in _files().items() for node in nodes if isinstance(node, ast.Call))
    return [(path, ast.unparse(call.func), call) for path, call in calls]


def codes_given_to(*callees, position=0):
    """Find the values of the argument `code` in every call of these classes or functions."""
    codes = set()
    for path, callee, call in _calls():
        if callee in callees:
            named = [keyword.value for keyword in call.keywords if keyword.arg == "code"]
            for argument in named or call.args[position : position + 1]:
                codes |= _values(argument, path)
    return codes


def _values(argument, path):
    match argument:
        case ast.Constant(value):
            return {value}
        case ast.IfExp(body=one, orelse=other):
            return _values(one, path) | _values(other, path)
        case ast.Attribute(attr="code"):  # A copy of another error or warning.
            return set()
        case ast.JoinedStr() if ast.unparse(argument) == "f'invalid_{part}'":
            return {f"invalid_{part}" for part in (*get_args(Part), "options", "rules")}
        case ast.Name("code") if found := set().union(*_values_of_the_variable(path)):
            return found
    raise AssertionError(f"Write the code in {path}:{argument.lineno} as a string, so that the tests can find it")


def _values_of_the_variable(path):
    """Yield what a file's variable `code` can be, as a function's parameter or as the first variable of a loop."""
    for node in _files()[path]:
        if isinstance(node, ast.FunctionDef) and "code" in (names := [one.arg for one in node.args.args]):
            yield codes_given_to(node.name, f"{path.stem}.{node.name}", position=names.index("code"))
            defaults = dict(zip(reversed(names), reversed(node.args.defaults), strict=False))
            yield _values(defaults["code"], path) if "code" in defaults else set()
        elif isinstance(node, ast.For) and ast.unparse(node.target).startswith("(code,"):
            yield from (_values(entry.elts[0], path) for entry in node.iter.elts)
