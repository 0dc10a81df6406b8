"""Reads an entry's source to tell whether it makes the same declarations whatever values it is given.

If it does, one build shows its whole search space. Any doubt counts as no, which costs only more builds.
"""

import ast
import inspect
import textwrap
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

from harness.training.entries.hypermodels import arguments

_DECLARING = {"Boolean", "Choice", "Fixed", "Float", "Int", "conditional_scope", "name_scope"}
# These run a generator expression to its end, at once.
_CONSUMING = {"dict", "list", "max", "min", "sorted", "sum", "tuple"}
# These neither change nor keep their arguments.
_READING = _DECLARING | _CONSUMING | {"enumerate", "len", "range", "zip"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# These evaluate all their parts, once each.
_STRAIGHT = (
    *(ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return, ast.withitem),
    *(ast.Attribute, ast.BinOp, ast.Call, ast.Dict, ast.FormattedValue, ast.JoinedStr, ast.List, ast.NamedExpr),
    *(ast.Slice, ast.Starred, ast.Subscript, ast.Tuple, ast.UnaryOp, ast.keyword),
)
_DEEPEST_CALL = 5


def declares_statically(module: ModuleType) -> bool:
    functions = [getattr(module, name) for name in ("build", "recipe") if hasattr(module, name)]
    return all(_is_static(function, arguments(function, "hp", "fixed"), {}, depth=0) for function in functions)


def _is_static(function: Any, roles: list[str], named_roles: dict[str, str], depth: int) -> bool:
    """An argument's role is "hp", "fixed", or "varying" if it may depend on a hyperparameter's value."""
    if not inspect.isfunction(function) or depth > _DEEPEST_CALL:
        return False
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        given = inspect.signature(function).bind(*roles, **named_roles).arguments
    except (OSError, SyntaxError, TypeError):
        return False
    names = [name for name, role in given.items() if role == "hp"]
    if not isinstance(tree, ast.FunctionDef) or tree.decorator_list or len(names) != 1:
        return False
    body = _Body(tree, varying=[name for name, role in given.items() if role != "fixed"])
    uses = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == names[0]]
    return all(_is_static_use(use, body, function.__globals__, depth) for use in uses)


def _is_static_use(hp: ast.Name, body: "_Body", module_names: dict[str, Any], depth: int) -> bool:
    parent = body.parents[hp]
    call = body.parents[parent] if isinstance(parent, ast.Attribute | ast.keyword) else parent
    if isinstance(parent, ast.Subscript) or (isinstance(parent, ast.Attribute) and parent.attr == "get"):
        return True
    if not isinstance(call, ast.Call) or not body.always_runs(call):
        return False
    if isinstance(parent, ast.Attribute):
        return parent.attr in _DECLARING and all(map(body.is_fixed, [*call.args, *call.keywords]))
    if not isinstance(call.func, ast.Name) or call.func.id in body.assigned:
        return False
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return False

    def role(argument: ast.expr) -> str:
        return "hp" if argument is hp else "fixed" if body.is_fixed(argument) else "varying"

    named_roles = {keyword.arg or "**": role(keyword.value) for keyword in call.keywords}
    return _is_static(module_names.get(call.func.id), list(map(role, call.args)), named_roles, depth + 1)


class _Body:
    """Which of a function's names and statements may depend on the names in `varying`."""

    def __init__(self, function: ast.FunctionDef, varying: Collection[str]) -> None:
        nodes = list(ast.walk(function))
        self.function = function
        self.parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        jumps = ast.Return | ast.Break | ast.Continue | ast.Yield | ast.YieldFrom
        self.jumps = [node for node in nodes if isinstance(node, jumps) and self._owner(node) is function]
        stores = [node for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)]
        inner = {node.name for node in nodes[1:] if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        self.assigned = inner | {name.id for name in stores}
        self.varying = inner | set(varying) | {name for node in nodes for name in _changed_in_place(node)}
        while found := {name.id for name in stores if name.id not in self.varying and not self._gets_fixed(name)}:
            self.varying |= found

    def is_fixed(self, expression: ast.AST) -> bool:
        return not any(isinstance(node, ast.Name) and node.id in self.varying for node in ast.walk(expression))

    def always_runs(self, node: ast.expr | ast.stmt) -> bool:
        """Whether it runs the same number of times, whatever the values."""
        start = node.lineno, node.col_offset
        if any((jump.end_lineno or 0, jump.end_col_offset or 0) <= start for jump in self.jumps):
            return False
        return all(self._always_runs_part(parent, part) for parent, part in self._ancestors(node))

    def _always_runs_part(self, parent: ast.AST, part: ast.AST) -> bool:
        if isinstance(parent, ast.If | ast.IfExp):
            return part is parent.test or self.is_fixed(parent.test)
        if isinstance(parent, ast.For):
            ends_early = any(node in self.jumps for node in ast.walk(parent))
            return part is parent.iter or (self.is_fixed(parent.iter) and not ends_early)
        if isinstance(parent, _COMPREHENSIONS):
            is_lazy = isinstance(parent, ast.GeneratorExp) and not _consumes(self.parents[parent])
            return not is_lazy and all(map(self.is_fixed, parent.generators))
        if isinstance(parent, ast.With):  # Any other block might swallow an exception.
            return all(_called(item.context_expr).endswith("scope") for item in parent.items)
        if isinstance(parent, ast.Compare):
            return len(parent.ops) == 1
        return parent is self.function or isinstance(parent, _STRAIGHT)

    def _gets_fixed(self, target: ast.Name) -> bool:
        for parent, _ in self._ancestors(target):
            if isinstance(parent, ast.comprehension):
                return self.is_fixed(parent.iter)
            if isinstance(parent, ast.For):
                return self.always_runs(target)
            if isinstance(parent, ast.stmt):
                if not (isinstance(parent, ast.Assign) and self.is_fixed(parent) and self.always_runs(parent)):
                    return False
                return isinstance(parent.value, ast.Constant) or self._is_only_read(target.id)
        return False

    def _is_only_read(self, name: str) -> bool:
        """A list that is handed on could be changed under another name."""
        reading = ast.For | ast.comprehension | ast.Subscript | ast.BinOp | ast.Compare | ast.FormattedValue
        return all(
            isinstance(parent, reading) or _called(parent) in _READING
            for node, parent in self.parents.items()
            if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
        )

    def _ancestors(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each with its part that holds the node, from the innermost out."""
        while node in self.parents:
            yield self.parents[node], node
            node = self.parents[node]

    def _owner(self, node: ast.AST) -> ast.AST:
        return next(parent for parent, _ in self._ancestors(node) if isinstance(parent, _FUNCTIONS))


def _consumes(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return isinstance(node.targets[0], ast.Tuple)
    return _called(node) in _CONSUMING


def _called(node: ast.AST) -> str:
    """The name of the function or method, if the node is a call."""
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _changed_in_place(node: ast.AST) -> Iterator[str]:
    """The `sizes` of `sizes.append(8)` or `sizes[0] = 8`."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute):
        node = node.value.func
    elif not isinstance(node, ast.Attribute | ast.Subscript) or isinstance(node.ctx, ast.Load):
        return
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id
