"""The values in an MMDetection config, read from its syntax tree. Nothing is executed."""

import ast
import re
from collections.abc import Iterator
from typing import Any


def parse_config(text: str) -> dict[str, Any]:
    """The top-level assignments. What would need running to know is None. Raises SyntaxError."""
    # Early checkpoints hold the base files and then the child, each after a line with its path.
    source = re.sub(r"(?m)^[^\s#=][^=\n]*\.py\r?$", "", text)
    config: dict[str, Any] = {}
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=node):
                config[name] = _merged(config.get(name), _value(node, config))
    return config


def _value(node: ast.expr, known: dict[str, Any]) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _value(keyword.value, known) for keyword in keywords if keyword.arg}
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {key.value: _value(value, known) for key, value in pairs if isinstance(key, ast.Constant)}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, known) for item in items]
        case ast.Name(id=name):
            return known.get(name)
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)) or new.get("_delete_"):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def find_all(tree: Any, *keys: str) -> Iterator[Any]:
    """The known values under any of `keys`, at any depth. Versions of MMDetection nest the same setting differently."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            if key in keys and value is not None:
                yield value
            else:
                yield from find_all(value, *keys)
    elif isinstance(tree, list):
        for item in tree:
            yield from find_all(item, *keys)


def find(tree: Any, *keys: str, default: Any = None) -> Any:
    return next(find_all(tree, *keys), default)
