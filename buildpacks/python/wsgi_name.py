"""Prints "application" or "app" if importing the given file binds that name. The file is not run."""
import ast
import sys


def names(node):
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        yield node.name
    elif isinstance(node, ast.ImportFrom):
        yield from (alias.asname or alias.name for alias in node.names)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.AsyncFunctionDef) and not is_main_guard(node):
        for child in ast.iter_child_nodes(node):
            yield from names(child)


def is_main_guard(node):
    return isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test)


with open(sys.argv[1], "rb") as file:
    bound = set(names(ast.parse(file.read(), sys.argv[1])))
print(next((name for name in ("application", "app") if name in bound), ""))
