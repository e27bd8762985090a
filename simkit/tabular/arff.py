"""Parse Weka's ARFF format. SciPy's reader rejects string attributes and non-ASCII labels."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from simkit.exceptions import TableFormatError

_QUOTED_PATTERN = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE_PATTERN = re.compile(rf"(?i)@attribute\s+({_QUOTED_PATTERN}|[^\s{{]+)\s*(\S)")
_FIELD_PATTERN = re.compile(rf"(?:^|[,\t])\s*({_QUOTED_PATTERN}|[^,\t]*)")


def parse_arff(lines: Iterable[str], path: Path) -> pd.DataFrame:
    """Return the data as text, indexed by line number. Nominal attributes are categorical."""
    names: list[str] = []
    nominal_indices, rows, is_data_section = [], {}, False
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("%"):
            continue
        if not is_data_section:
            is_data_section = line.lower().startswith("@data")
            if match := _ATTRIBUTE_PATTERN.match(line):
                if match[2] == "{":
                    nominal_indices.append(len(names))
                names.append(_remove_quotes(match[1]))
        elif line.startswith("{"):
            raise TableFormatError(
                f"Cannot read {path}: sparse ARFF files are not supported. Save it as CSV."
            )
        else:
            fields = [field.strip() for field in _FIELD_PATTERN.findall(line)]
            if len(fields) != len(names):
                raise TableFormatError(
                    f"Row {line_number} has {len(fields)} fields, but {path} has {len(names)} attributes."
                )
            rows[line_number] = [None if field == "?" else _remove_quotes(field) for field in fields]
    if not rows:
        raise TableFormatError(f"{path} has no rows after a line @data.")
    frame = pd.DataFrame(list(rows.values()), index=list(rows), dtype="str")
    return frame.astype(dict.fromkeys(nominal_indices, "category")).set_axis(names, axis=1)


def _remove_quotes(field: str) -> str:
    return re.sub(r"""\\(['"\\%])""", r"\1", field[1:-1]) if field.startswith(("'", '"')) else field
