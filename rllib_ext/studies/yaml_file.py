"""YAML as people type it, read into values that remember their line.

The tree is built from the parser's events, so no tag is ever acted on, and aliases are shared, not copied.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rllib_ext.errors import UserError, did_you_mean

MAX_VALUES = 1_000_000
MAX_DEPTH = 50

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_DIGITS = r"[0-9]+(_[0-9]+)*"
_WHOLE = re.compile(rf"[-+]?({_DIGITS}|0x[0-9a-fA-F]+|0o[0-7]+)")
_REAL = re.compile(rf"[-+]?({_DIGITS}\.?({_DIGITS})?|\.{_DIGITS})([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)
_LEADING_ZERO = re.compile(r"[-+]?([0-9]+,)*0[0-9_]+(,[0-9]+)*")
_CLOCK = re.compile(r"[-+]?[0-9]+(:[0-9]+)+(\.[0-9]*)?")
_SWITCH = re.compile("yes|no|on|off", re.IGNORECASE)
_ALMOST_NUMBER = re.compile(r"[-+−–]?(inf|nan|[0-9][0-9,.'’_\s]*([eE][-+−–]?[0-9]+)?%?)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Node:
    data: Any
    """The value as plain Python."""
    where: str
    children: "list[Node] | dict[str, Node] | None" = None
    doubt: str | None = None
    """Why some part could be read in two ways, where no declared type settles it."""
    size: int = 1

    def error(self, message: str) -> UserError:
        return UserError(f"{self.where}: {message}" if self.where else message)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Puts this node's place on any UserError."""
        try:
            yield
        except UserError as error:
            raise self.error(str(error)) from None

    def mapping(self, what: str, keys: Collection[str] | None = None) -> "dict[str, Node]":
        """Its entries; none if it was left blank."""
        if self.data is None:
            return {}
        if not isinstance(self.children, dict):
            raise self.error(f"{what} should be a mapping, written `name: value`.")
        for key, child in self.children.items():
            if keys is not None and key not in keys:
                hint = did_you_mean(key, keys) or f" Choose from {', '.join(keys)}."
                raise child.error(f"Unknown key {key!r} in {what}.{hint}")
        return dict(self.children)

    def items(self) -> "list[Node]":
        """Its items; one value stands for a list of one, and a blank for none."""
        if isinstance(self.children, list):
            return self.children
        return [] if self.data is None else [self]

    def axis(self, what: str) -> "list[Node]":
        if not self.items():
            raise self.error(f"{what} is empty. Give it at least one value.")
        return self.items()

    def text(self, what: str) -> str:
        if not isinstance(self.data, str) or not self.data.strip():
            raise self.error(f"{what} should be a name, not {self.data!r}.")
        return self.data.strip()

    def untyped(self) -> Any:
        """The value, for someone else's code, which would not notice a misreading."""
        if self.doubt:
            raise UserError(self.doubt)
        return self.data


def read_file(path: Path) -> Node:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    return _Reader(str(path), numbered=True).read(content)


def read_value(text: str, where: str) -> Node:
    """A value from the command line."""
    return _Reader(where, numbered=False).read(text.encode(errors="surrogateescape"))


class _Reader:
    def __init__(self, source: str, numbered: bool) -> None:
        self._source, self._numbered = source, numbered
        self._anchors: dict[str, Node] = {}

    def read(self, content: bytes) -> Node:
        self._events = yaml.parse(content, yaml.CBaseLoader)
        try:
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            documents = [self._node(next(self._events), 0) for _ in starts]
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, content) from None
        except yaml.reader.ReaderError as error:
            where = self._at(content[: error.position].count(b"\n"))
            raise UserError(f"{where}: {error.reason}. Save it as UTF-8 text.") from None
        first, *others = [node for node in documents if node.data is not None] or [Node(None, self._at(0))]
        if others:
            raise others[0].error("A second document starts here. Keep one study in a file.")
        return first

    def _at(self, line_from_zero: int) -> str:
        return f"{self._source}, line {line_from_zero + 1}" if self._numbered else self._source

    def _syntax_error(self, error: Any, content: bytes) -> UserError:
        line, opened = error.problem_mark.line, (error.context_mark or error.problem_mark).line
        lines = [text.decode(errors="replace") for text in content.splitlines()] + [""] * (line + 1)
        if re.match(r" *\t", lines[line]):
            return UserError(f"{self._at(line)}: This line is indented with a tab. Use spaces.")
        for suspect in (opened, line):
            if "\N{NO-BREAK SPACE}" in lines[suspect]:
                return UserError(f"{self._at(suspect)}: This line has a no-break space. Use a plain one.")
        near = f" in {lines[line].strip()[:60]!r}" if lines[line].strip() else ""
        context = f", {error.context} from line {opened + 1}" if opened != line else ""
        return UserError(f"{self._at(line)}: Not valid YAML: {error.problem}{near}{context}.")

    def _node(self, event: Any, depth: int) -> Node:
        where = self._at(event.start_mark.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise UserError(f"{where}: *{event.anchor} names no complete anchor above it.")
            return self._anchors[event.anchor]
        if event.tag:
            raise UserError(f"{where}: Tags such as {event.tag!r} are not allowed. Write a plain value.")
        if depth > MAX_DEPTH:
            raise UserError(f"{where}: Values are nested over {MAX_DEPTH} deep.")
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, where) if event.style else _plain_scalar(event.value, where)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._node(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
            node = _collection([item.data for item in items], where, items)
        else:
            node = self._mapping(where, depth)
        if node.size > MAX_VALUES:
            raise node.error(f"With its aliases written out, this holds over {MAX_VALUES:,} values.")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, where: str, depth: int) -> Node:
        entries: dict[str, Node] = {}
        doubt = None
        for event in self._until(yaml.MappingEndEvent):
            key = self._node(event, depth + 1)
            if not isinstance(event, yaml.ScalarEvent):
                raise key.error("A key should be a plain name.")
            if event.value in entries:
                raise key.error(
                    f"Duplicate key {event.value!r}; the first is at {entries[event.value].where}."
                )
            if not isinstance(key.data, str):
                doubt = f"{key.where}: The key {event.value!r} would be passed as text. Quote it."
            value = self._node(next(self._events), depth + 1)
            entries[event.value] = Node(value.data, key.where, value.children, value.doubt, value.size)
        if merged := entries.pop("<<", None):
            for base in merged.items():
                entries = base.mapping("What << merges") | entries
        return _collection({name: node.data for name, node in entries.items()}, where, entries, doubt)


def _collection(
    data: Any, where: str, children: list[Node] | dict[str, Node], doubt: str | None = None
) -> Node:
    members = list(children.values()) if isinstance(children, dict) else children
    doubt = next((member.doubt for member in members if member.doubt), doubt)
    return Node(data, where, children, doubt, 1 + sum(member.size for member in members))


def _plain_scalar(text: str, where: str) -> Node:
    if text.lower() in _WORDS or text == "None":
        return Node(_WORDS.get(text.lower()), where)
    if _LEADING_ZERO.fullmatch(text) or _CLOCK.fullmatch(text):
        raise UserError(
            f"{where}: {text} is ambiguous. Write a number as 1000, 1_000 or 0.001, "
            "with no leading zero, comma or colon, or put text in quotes."
        )
    if _WHOLE.fullmatch(text) and len(text) < 100:
        return Node(int(text, 0), where)
    if _REAL.fullmatch(text):
        return Node(float(text), where)
    if _NOT_FINITE.fullmatch(text):
        return Node(float(text.replace(".", "")), where)
    if _SWITCH.fullmatch(text):
        return Node(text, where, doubt=f"{where}: {text} is ambiguous. Write true or false, or quote it.")
    if _ALMOST_NUMBER.fullmatch(text):
        advice = "Write a number as 1500, 0.5 or .inf, a list in brackets, or text in quotes."
        return Node(text, where, doubt=f"{where}: {text} is ambiguous. {advice}")
    return Node(text, where)
