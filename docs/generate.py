"""Writes settings.md and metrics.md from the definitions: python docs/generate.py"""

from pathlib import Path

from rllib_ext.settings.reference import settings_table
from rllib_ext.store.columns import COLUMNS

SETTINGS = f"""# Settings

A setting has one name in `--set`, study files, Python and the results. Steps and intervals count environment steps of
one run. Of several defaults the last that applies holds; `paper` is `preset: paper`.
`rllib-ext settings` prints this table.

{settings_table()}
"""

METRICS = """# Metrics

`pandas.read_parquet("DIR/metrics")` gives a row for each run and evaluation, at any moment. A value that does not
apply, or does not exist yet, is null. Rows of failed, diverged and unfinished runs are there too, so take final values
from the [report's tables](report.md), which leave those out.

| column | meaning |
|---|---|
{}

The run's [settings](settings.md) follow, with `env_kwargs` as JSON text, and then the columns of
[your own hooks](extending.md). [Methods](methods.md) defines the quantities.
""".format("\n".join(f"| `{name}` | {meaning} |" for name, (_, meaning) in COLUMNS.items()))

PAGES = {"settings.md": SETTINGS, "metrics.md": METRICS}

if __name__ == "__main__":
    for name, text in PAGES.items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
