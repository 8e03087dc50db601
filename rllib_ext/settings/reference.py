"""The settings' definitions as a Markdown table, for the manual and the command."""

import json
from typing import Any

from rllib_ext.settings.definitions import ALGOS, DEFINITIONS, Settings

_BOUNDS = {"minimum": "≥", "ge": "≥", "exclusiveMinimum": ">", "gt": ">", "maximum": "≤", "le": "≤"}


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_values, schema["anyOf"]))
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if schema["type"] == "array":
        return f"list of {_values(schema['items'])}"
    bounds = ", ".join(f"{sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema)
    return f"{schema['type'].replace('object', 'mapping')} {bounds}".strip()


def _code(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def settings_table() -> str:
    schemas = Settings.model_json_schema()["properties"]
    rows = [["setting", "meaning", "values", "default", "algorithms", "may differ in a pack"], ["---"] * 6]
    for name, about in DEFINITIONS.items():
        defaults = [_code(Settings.model_fields[name].default)]
        defaults += [f"{case}: {_code(value)}" for case, value in about.defaults.items()]
        algos = "all" if about.algos == ALGOS else ", ".join(about.algos)
        meaning = about.help + ("" if about.affects_results else " Not part of the run's id.")
        rows.append(
            [f"`{name}`", meaning, _values(schemas[name]), "; ".join(defaults), algos, "yes" * about.per_run]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
