"""`help()` on any public name describes every parameter."""

import inspect
import re

import pytest

import expertree
from expertree import rl
from expertree.distribution import ClassDistribution, Distribution
from expertree.explain.explanation import Explanation


def public():
    named = [getattr(module, name) for module in (expertree, rl) for name in module.__all__]
    for thing in [*named, Distribution, ClassDistribution, Explanation]:
        thing = thing if inspect.isclass(thing) or inspect.isfunction(thing) else type(thing)
        if thing not in (Distribution, ClassDistribution):  # Only estimators make these.
            yield pytest.param(thing, id=thing.__name__)
        if inspect.isclass(thing) and thing is not expertree.Tree:
            for name, member in inspect.getmembers(thing):
                function = getattr(member, "fget", member)
                is_ours = str(getattr(function, "__module__", "")).startswith("expertree")
                if name[0] != "_" and callable(function) and is_ours:
                    yield pytest.param(function, id=f"{thing.__name__}.{name}")


@pytest.mark.parametrize("thing", list(public()))
def test_the_docstring_lists_every_parameter(thing):
    text = inspect.getdoc(thing)
    assert text
    assert not re.search(r"^\{\w+\}$", text, re.MULTILINE)
    listed = re.findall(r"^\**([\w, ]+) : ", text.partition("Parameters\n---")[2], re.MULTILINE)
    assert set(inspect.signature(thing).parameters) - {"self"} <= set(", ".join(listed).split(", "))
