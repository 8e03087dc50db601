"""The kinds of value in a study: seeds, layers of settings, and a setting's alternatives."""

import re
from collections.abc import Collection

from rllib_ext.settings import make_run, whole_number
from rllib_ext.studies.study_plan import KEYWORD, Layer
from rllib_ext.studies.yaml_file import Node

_LIST_SETTINGS = ("hidden", "extensions")
_NOT_SETTINGS = {"algo": "algo", "env": "env", "seed": "seeds", "seeds": "seeds", "steps": "steps"}


def read_algo(node: Node) -> Node:
    algo = node.text("algo")
    with node.blamed():
        make_run(algo, "", 0, 1, {})
    return Node(algo, node.where)


def read_seeds(node: Node) -> list[range]:
    """From numbers, and from text such as 0,2,5-7. Ranges stay unexpanded until their size is checked."""
    seeds = []
    for item in node.axis("seeds"):
        for part in item.data.split(",") if isinstance(item.data, str) else [item.data]:
            span = re.fullmatch(r"\s*(\d+)\s*[-–]\s*(\d+)\s*", str(part))
            with item.blamed():
                first, last = (whole_number("seed", end) for end in (span.groups() if span else (part, part)))
            if last < first:
                raise item.error(f"The seeds {part} run backwards. Write {last}-{first}.")
            seeds.append(range(first, last + 1))
    return seeds


def read_layer(node: Node, what: str, also: Collection[str] = ()) -> Layer:
    """A mapping of settings, which may also hold these other names."""
    return {
        name: value if name in also else read_setting(name, value)
        for name, value in node.mapping(what).items()
    }


def read_setting(name: str, node: Node) -> Node:
    """Checks what `make_run` cannot: that this is the place for the name, and how keywords were typed."""
    if place := _NOT_SETTINGS.get(name):
        option = f", or use --{place}" if place in ("seeds", "steps") else ""
        raise node.error(f"{name} is not a setting. Write `{place}:` at the top level of a study{option}.")
    if name == "env_kwargs":
        node.mapping(name)
        return Node(node.untyped() or {}, node.where)
    if name.startswith(KEYWORD):
        if not name.removeprefix(KEYWORD).isidentifier():
            raise node.error(f"{name} should name one keyword, as in env_kwargs.NAME.")
        node.untyped()
    return node


def read_alternatives(name: str, node: Node) -> list[Node]:
    """The values along one setting's axis."""
    values = node.axis(name)
    if name in _LIST_SETTINGS and len(values) > 1 and all(value.children is None for value in values):
        each = [[value.data] for value in values]
        raise node.error(f"{name}: {node.data} is ambiguous. Write [{node.data}] for one value, or {each}.")
    return [read_setting(name, value) for value in values]
