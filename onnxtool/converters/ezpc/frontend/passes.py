"""The passes over the AST. None changes an integer that the program computes for an output."""

from collections import Counter
from dataclasses import replace

from onnxtool.converters.ezpc.seedot import Ast, Let

MOVES = frozenset({"reshape", "transpose", "take"})  # they only copy cells and write zeros


def swap(ast: Ast) -> Ast:
    """Pool before Relu, which then has fewer numbers to compare.

    Relu, its truncation and max all keep order, and Relu leaves the zeros of padding alone, so the result
    is the same. It is done only if the pool alone sees what Relu gave, however that was moved on the way.
    """
    uses = Counter(name for let in ast.lets for name in let.args)
    uses.update(port.variable for port in ast.outputs if port.variable)
    lets: dict[str, Let] = {}
    tensors = dict(ast.tensors)
    for let in ast.lets:
        lets[let.name] = let
        if let.op != "maxpool":
            continue
        chain = [let]
        while uses[name := chain[-1].args[0]] == 1 and lets[name].op in MOVES:
            chain.append(lets[name])
        relu = lets[name]
        if relu.op != "relu" or uses[name] != 1:
            continue
        # The pool's name passes to the Relu, so that its readers stay as they are.
        lets[chain[-1].name] = replace(chain[-1], args=relu.args)
        del lets[relu.name]
        lets[relu.name] = replace(lets.pop(let.name), name=relu.name)
        lets[let.name] = replace(relu, name=let.name, args=(relu.name,))
        for changed in (relu, *chain[1:]):
            tensors.pop(changed.name, None)
    return replace(ast, lets=list(lets.values()), tensors=tensors)


def liveness(ast: Ast) -> Ast:
    """Free each variable after its last use. Outputs are used last of all, so they are never freed."""
    live = {port.variable for port in ast.outputs}
    backwards = []
    for let in reversed(ast.lets):
        if dying := tuple(name for name in dict.fromkeys((*let.args, let.name)) if name not in live):
            backwards.append(Let("", "free", dying, node=let.node))
            live.update(dying)
        backwards.append(let)
    return replace(ast, lets=backwards[::-1])
