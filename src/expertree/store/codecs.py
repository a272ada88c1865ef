"""The building blocks of a file's schema. Each turns one kind of value into JSON data and back.

Arrays stay arrays here, and the archive stores them. Reading builds only what the schema says, so
a file can name no code to run.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from expertree.core.families import FAMILIES, Family
from expertree.core.tree import Tree


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _typed(kind: Any, write: Callable[[Any], Any]) -> Codec:
    def read(data: object) -> object:
        if not isinstance(data, kind):
            raise ValueError(f"it holds {data!r:.40} where another kind of value belongs")
        return data

    return Codec(write, read)


def _finite(data: object) -> object:
    if not (isinstance(data, np.ndarray) and np.isfinite(data).all()):
        raise ValueError("its parameters are not all finite numbers")
    return data


TEXT, FLAG = _typed(str, str), _typed(bool, bool)
WHOLE, NUMBER = _typed(int, int), _typed(int | float, float)
ARRAY = _typed(np.ndarray, np.asarray)
FINITE = Codec(np.asarray, _finite)


def optional(codec: Codec) -> Codec:
    def skipping(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda value: None if value is None else function(value)

    return Codec(*map(skipping, codec))


def sequence(item: Codec, kind: Callable[[Any], Any] = tuple) -> Codec:
    return Codec(
        lambda items: list(map(item.write, items)), lambda data: kind(map(item.read, data))
    )


def record(build: Callable[..., Any], **fields: Codec) -> Codec:
    """A JSON object with these keys, which are the attributes and arguments of what is built."""
    return Codec(
        lambda value: {name: codec.write(getattr(value, name)) for name, codec in fields.items()},
        lambda data: build(**{name: codec.read(data[name]) for name, codec in fields.items()}),
    )


def _children(tree: Tree) -> list[Any]:
    return [_children(child) for child in tree.children]


TREE = Codec(_children, Tree)
"""A node is the list of its children, so an expert is []."""


def _write_family(family: Family) -> dict[str, Any]:
    built_in = [name for name, kind in FAMILIES.items() if kind is type(family)]
    fields = {f.name: getattr(family, f.name) for f in dataclasses.fields(family) if f.compare}
    name = {"name": built_in[0]} if built_in else {"own": type(family).__name__}
    return name | {"fields": {key: _write_value(value) for key, value in fields.items()}}


def _read_family(data: dict[str, Any]) -> Family:
    name = data["own"] if "own" in data else data["name"]
    known = {kind.__name__: kind for kind in _subclasses(Family)} if "own" in data else FAMILIES
    if name not in known:
        raise ValueError(f"it holds a {name!r}; if that is your family, define it first")
    return known[name](**{key: _read_value(value) for key, value in data["fields"].items()})


def _subclasses(kind: Any) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


FAMILY = Codec(_write_family, _read_family)


def _write_value(value: object) -> Any:
    match value:
        case np.generic():
            return value.item()
        case np.ndarray():
            return {"objects": _write_value(value.tolist())} if value.dtype.kind == "O" else value
        case None | bool() | int() | float() | str():
            return value
        case list() | range():
            return [_write_value(item) for item in value]
        case tuple():
            return {"tuple": _write_value(list(value))}
        case dict():
            return {"dict": [_write_value(list(pair)) for pair in value.items()]}
        case Tree():
            return {"tree": TREE.write(value)}
        case Family():
            return {"family": FAMILY.write(value)}
    raise TypeError(f"A model file cannot hold a {type(value).__name__}.")


def _read_value(data: object) -> Any:
    match data:
        case list():
            return [_read_value(item) for item in data]
        case {"objects": items}:
            return np.array(_read_value(items), dtype=object)
        case {"tuple": list(items)}:
            return tuple(_read_value(items))
        case {"dict": list(pairs)}:
            return dict(_read_value(pairs))
        case {"tree": children}:
            return TREE.read(children)
        case {"family": family}:
            return FAMILY.read(family)
        case dict():
            raise ValueError("it holds an entry of no known kind")
    return data


VALUE = Codec(_write_value, _read_value)
"""Whatever a user may give as an argument: plain values, collections, arrays, trees, families."""
