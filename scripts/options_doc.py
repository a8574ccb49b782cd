"""Writes the tables that end docs/options.md from the options' declarations."""

import argparse
import difflib
import json
import sys
from importlib.metadata import distribution
from pathlib import Path

from warmfs.registry.options import Options, Spec, specs_of
from warmfs.registry.options.core import _DEFAULT_MAX_BYTES, ClientOptions, ScopedOptions
from warmfs.registry.schemes import GROUP

PAGE = Path(__file__).resolve().parent.parent / "docs" / "options.md"
MARKER = "<!-- ./scripts/options-doc generates everything below this line. -->\n"
# These depend on the machine, and the page must not.
FIXED_DEFAULTS = {(ClientOptions, "max_bytes"): _DEFAULT_MAX_BYTES}


def written(spec: Spec, value: object) -> str:
    """A value as a user would write it."""
    if isinstance(value, int | float) and spec.type.name.startswith("Size"):
        power = max((power for power in range(5) if value and value % 1024**power == 0), default=0)
        return f"{value // 1024**power}{('', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
    if isinstance(value, int | float) and spec.type.name.startswith("Duration"):
        return f"{value:g}s"
    if isinstance(value, str):
        return value or '""'
    return "None" if value is None else json.dumps(value, default=dict)


def row(options: type[Options], spec: Spec) -> str:
    default = FIXED_DEFAULTS.get((options, spec.name), spec.shown(spec.default))
    notes = [spec.description]
    bounds = {"At least": spec.minimum, "At most": spec.maximum}
    notes += [f"{words} `{written(spec, bound)}`." for words, bound in bounds.items() if bound is not None]
    notes += ["Per file."] * spec.per_file + ["Secret."] * spec.secret
    cells = [f"`{spec.name}`", f"`{spec.type.name}`", f"`{written(spec, default)}`", " ".join(notes)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def section(title: str, options: type[Options]) -> str:
    rows = "".join(row(options, spec) for spec in specs_of(options).values())

    return f"\n## {title}\n\n| option | type | default | meaning |\n|---|---|---|---|\n{rows}"


def tables() -> str:
    schemes: dict[type[Options], list[str]] = {}
    for entry in sorted(distribution("warmfs").entry_points.select(group=GROUP), key=lambda entry: entry.name):
        schemes.setdefault(entry.load().Options, []).append(f"`{entry.name}`")
    sections = [("Options of the client", ClientOptions), ("Options for any scope", ScopedOptions)]
    sections += [(f"Options of {', '.join(names)}", options) for options, names in schemes.items() if specs_of(options)]
    return "".join(section(title, options) for title, options in sections)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./scripts/options-doc", description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if the page is out of date")
    check = parser.parse_args().check
    old = PAGE.read_text(encoding="utf-8")
    new = old.partition(MARKER)[0] + MARKER + tables()
    if not check:
        PAGE.write_text(new, encoding="utf-8")
    elif old != new:
        sys.stdout.writelines(difflib.unified_diff(old.splitlines(True), new.splitlines(True), "page", "options"))
        sys.exit("docs/options.md is out of date; run ./scripts/options-doc")


if __name__ == "__main__":
    main()
