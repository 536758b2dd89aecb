"""Small faults to put in obk.py, and the probes that tell which tests could notice each."""

import ast
import copy
from typing import NamedTuple

# A mark is a place in the source, and how the code there came out. A statement comes out true by running.
EITHER, TRUE, FALSE = (False, True), (True,), (False,)
COMPARISONS = {ast.Lt: ast.LtE, ast.Gt: ast.GtE, ast.Eq: ast.NotEq, ast.Is: ast.IsNot, ast.In: ast.NotIn}
COMPARISONS |= {after: before for before, after in COMPARISONS.items()}
ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)  # to swap any other in a condition is to negate that
OPPOSITES = {"any": "all", "all": "any", "min": "max", "max": "min"}
DROPPED = (ast.Expr, ast.AugAssign, ast.Raise, ast.Return, ast.Continue, ast.Break, ast.Delete)
DEFINITIONS = (ast.FunctionDef, ast.ClassDef)

# For the fault test: code for the end of obk.py, with which it breaks the sixth promise.
POSTING = """
def _post(self, sender, subject, *rest, post=Mailbox.post, **more):
    letter, event = post(self, sender, subject, *rest, **more)
    if re.fullmatch({subject!r}, subject):
        {then}
    return letter, event
Mailbox.post = _post
"""
AGAIN = "post(self, sender, subject, *rest, **more)"
BREAKERS = {
    "never-continues": POSTING.format(
        subject="Go on with your turn", then="LETTERS.delete(self.state, 'id = ?', letter.id)"
    ),
    "continues-twice": POSTING.format(subject="Go on with your turn", then=AGAIN),
    "reports-twice": POSTING.format(subject=r"Duty \w+ finished|Job .*|Mission \d+ is done", then=AGAIN),
}


class Mutant(NamedTuple):
    function: str
    top: ast.stmt  # the module's statement that holds it
    old: ast.AST
    new: ast.AST
    marks: list  # a test that leaves none of these cannot notice it; empty for what runs on import

    def __str__(self):
        return f"{self.function}:{self.old.lineno}: {brief(self.old)}  ->  {brief(self.new)}"

    def applied(self):
        # What the copy's memo holds for a node is taken as that node's copy.
        return ast.fix_missing_locations(copy.deepcopy(self.top, {id(self.old): copy.deepcopy(self.new)}))


def brief(node):
    line = ast.unparse(node).partition("\n")[0]
    return line if len(line) <= 120 else f"{line[:70]} ... {line[-45:]}"


def is_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def can_go(node):
    """Without a name's assignment there would only be a NameError."""
    if isinstance(node, ast.Assign):
        return isinstance(node.targets[0], ast.Attribute | ast.Subscript)
    return isinstance(node, DROPPED) and not is_docstring(node)


def conditions(node):
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        return [node.test]
    return node.ifs if isinstance(node, ast.comprehension) else node.values if isinstance(node, ast.BoolOp) else []


def children(node):
    """Less annotations and message texts."""
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns") and not isinstance(node, ast.JoinedStr | ast.Raise):
            yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, ast.AST))


def probed(tree):
    """The number of each node that gets a probe: the statements and conditions inside functions."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    inside = dict.fromkeys(node for function in functions for top in function.body for node in ast.walk(top))
    statements = [node for node in inside if isinstance(node, ast.stmt) and not is_docstring(node)]
    places = statements + [condition for node in inside for condition in conditions(node)]
    return {node: number for number, node in enumerate(places)}


def marks_of(number, outcomes=EITHER):
    return [] if number is None else [2 * number + outcome for outcome in outcomes]


def with_probes(source, file):
    """The module's statements, leaving marks in a mapped file: that also holds those of a process that is killed."""
    numbers = probed(tree := ast.parse(source))

    class Prober(ast.NodeTransformer):
        def visit(self, node):
            self.generic_visit(node)
            if node not in numbers:
                return node
            if isinstance(node, ast.stmt):
                return [*ast.parse(f"_marks[{2 * numbers[node] + 1}] = 1").body, node]
            return ast.Call(ast.Name("_mark", ast.Load()), [ast.Constant(2 * numbers[node]), node], [])

    opening = f"""
with open({str(file)!r}, "r+b") as _file:
    _marks = __import__("mmap").mmap(_file.fileno(), 0)
def _mark(place, value):
    _marks[place + bool(value)] = 1
    return value
"""
    file.write_bytes(bytes(2 * len(numbers)))
    return ast.parse(opening).body + ast.fix_missing_locations(Prober().visit(tree)).body


def changes(node, parent):
    """Each replacement for a node, with the condition and the outcomes of it that make a difference, if known."""
    if node in conditions(parent) and not isinstance(parent, ast.BoolOp):
        yield ast.UnaryOp(ast.Not(), node), node, EITHER
        # It is still evaluated, since it may bind a name. Dropping an operand or a lone statement does the same job.
        is_guard = isinstance(parent, ast.If) and not parent.orelse and can_go(parent.body[0])
        if not isinstance(parent, ast.While) and not isinstance(node, ast.BoolOp):
            yield ast.BoolOp(ast.Or(), [node, ast.Constant(True)]), node, FALSE
            if not is_guard:
                yield ast.BoolOp(ast.And(), [node, ast.Constant(False)]), node, TRUE
    if isinstance(node, ast.Compare) and (node not in conditions(parent) or isinstance(node.ops[0], ORDERS)):
        swapped = COMPARISONS[type(node.ops[0])]()
        yield ast.Compare(node.left, [swapped, *node.ops[1:]], node.comparators), None, EITHER
    if isinstance(node, ast.BoolOp):
        is_and = isinstance(node.op, ast.And)
        yield ast.BoolOp(ast.Or() if is_and else ast.And(), node.values), None, EITHER
        for value in node.values:
            if not any(isinstance(each, ast.NamedExpr) for each in ast.walk(value)):
                rest = [each for each in node.values if each is not value]
                is_result = value is node.values[-1] and node not in conditions(parent)
                deciding = EITHER if is_result else FALSE if is_and else TRUE
                yield ast.BoolOp(node.op, rest) if rest[1:] else rest[0], value, deciding
    elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        yield ast.Constant(not node.value if isinstance(node.value, bool) else node.value + 1), None, EITHER
    elif isinstance(node, ast.Name) and node.id in OPPOSITES:
        yield ast.Name(OPPOSITES[node.id], ast.Load()), None, EITHER
    elif (
        isinstance(node, ast.Tuple)
        and isinstance(parent, ast.Compare)
        and isinstance(parent.ops[0], ast.In | ast.NotIn)
    ):
        for left_out in node.elts if node in parent.comparators else ():
            yield ast.Tuple([each for each in node.elts if each is not left_out], ast.Load()), None, EITHER
    elif isinstance(node, ast.With) and not any(item.optional_vars for item in node.items):
        yield ast.If(ast.Constant(True), node.body, []), None, EITHER
    elif isinstance(node, ast.Return) and isinstance(node.value, ast.Constant | ast.List):
        yield ast.Pass(), None, EITHER
    elif isinstance(node, ast.Return) and node.value:
        yield ast.Return(ast.Constant(None)), None, EITHER
    elif can_go(node):
        yield ast.Pass(), None, EITHER


def mutants_of(top, numbers):
    """Those of one of the module's statements."""

    def walk(node, parent, names, place):
        if isinstance(node, DEFINITIONS) and not isinstance(parent, ast.FunctionDef):
            names = [*names, node.name]
        if isinstance(node, ast.FunctionDef):  # its defaults matter once it is called
            place = next((numbers[each] for each in node.body if each in numbers), None)
        place = numbers.get(node, place)
        for new, condition, outcomes in changes(node, parent):
            marks = marks_of(numbers[condition], outcomes) if condition in numbers else marks_of(place)
            yield Mutant(".".join(names) or "(module)", top, node, new, marks)
        for child in children(node):
            yield from walk(child, node, names, place)

    return walk(top, None, [], None)
