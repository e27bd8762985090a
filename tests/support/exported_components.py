"""Instantiate the exported learners, estimators and distributions, for the conformance tests."""

import ast
import doctest
import inspect
import sys

import simkit as sk


def list_exported_classes(base):
    exports = (getattr(sk, name) for name in sk.__all__)
    return [
        cls
        for cls in exports
        if inspect.isclass(cls) and issubclass(cls, base) and not inspect.isabstract(cls)
    ]


def make_instances(cls):
    """Evaluate each call of `cls` in its docstring's examples. If there is none, use its defaults.

    Returns an empty list if `cls` has required parameters and no example.
    """
    source = "".join(example.source for example in doctest.DocTestParser().get_examples(cls.__doc__ or ""))
    namespace = dict(vars(sys.modules[cls.__module__]))
    instances = []
    for statement in ast.parse(source).body:
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and ast.unparse(node.func).removeprefix("sk.") == cls.__name__:
                instances.append(eval(ast.unparse(node), namespace))
        if not isinstance(statement, ast.Expr):  # imports and assignments, which later examples may need
            exec(ast.unparse(statement), namespace)
    if instances:
        return instances
    try:
        inspect.signature(cls).bind()
    except TypeError:
        return []
    return [cls()]


def make_exported_instances(base):
    return [instance for cls in list_exported_classes(base) for instance in make_instances(cls)]
