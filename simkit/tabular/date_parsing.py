"""Parse text as dates, times of day and durations, and raise an error if it is ambiguous."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from simkit.exceptions import TableFormatError
from simkit.tabular.number_parsing import format_first_value

DATE_PATTERN = (
    r"([0-9]{1,2}[-/. ]+([0-9]{1,2}|[A-Za-z]{3,9})[-/., ]+[0-9]{2}([0-9]{2})?"  # 31/12/2024, 31 Dec 24
    r"|[A-Za-z]{3,9}\.? [0-9]{1,2},? [0-9]{4}"  # Dec 31, 2024
    r"|[0-9]{4}[-/.][01]?[0-9]([-/.][0-9]{1,2})?)"  # 2024-12-31, 2024-12
    r"([ T,].*)?"
)
DURATION_PATTERN = (  # 3:04 PM, 26:30:15.5, 2 days 01:30:00
    r"(?:(?P<days>-?[0-9]+) days?,? \+?)?(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9](?:[.][0-9]+)?))?(?:[ "
    "\u202f"
    r"]?(?P<meridiem>[AaPp])[.]?[Mm][.]?)?"
)
_SECONDS_BY_FIELD = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_TWO_DIGIT_YEAR_FORMATS = [
    separator.join(f"%{field}" for field in fields)
    for fields in ("mdy", "dmy", "dby", "ymd")
    for separator in "/-. "
]
_MAX_TWO_DIGIT_YEAR_SPAN = 50  # strptime reads 68 as 2068 and 69 as 1969


def parse_seconds(strings: pd.Series) -> pd.Series:
    """Convert `strings` that match `DURATION_PATTERN` to seconds. A time of day counts from midnight."""
    fields = strings.str.extract(DURATION_PATTERN)
    numbers = fields[list(_SECONDS_BY_FIELD)].astype(float).fillna(0)
    meridiem = fields["meridiem"].str.lower()
    numbers.loc[meridiem.notna(), "hours"] = numbers["hours"] % 12 + 12 * (meridiem == "p")
    return numbers @ pd.Series(_SECONDS_BY_FIELD)


def parse_dates(column: pd.Series, strings: pd.Series) -> pd.Series:
    """Parse `strings` with a format that fits all of them. Raise if two such formats give different dates."""
    is_iso = bool(re.match("[0-9]{4}-", strings.iloc[0]))
    time_of_day = pd.Timedelta(0)
    if not is_iso or strings.str.contains("[Mm][.]?$").any():
        date_strings = strings.str.replace(f"[ T,]+{DURATION_PATTERN}$", "", regex=True)
        if (has_time := date_strings != strings).any():
            seconds = parse_seconds(strings[has_time]).reindex(strings.index, fill_value=0)
            strings, time_of_day = date_strings, pd.to_timedelta(seconds, "s")
    formats = ["ISO8601"] if is_iso else _list_date_formats(strings)
    candidates = [pd.to_datetime(strings, format=pattern, errors="coerce", utc=True) for pattern in formats]
    dates = max(candidates, key=pd.Series.count)
    if dates.hasnans:
        raise TableFormatError(
            f"{format_first_value(column, dates.index[dates.isna()])}. Write dates as 2024-12-31."
        )
    for pattern, candidate in zip(formats, candidates, strict=True):
        if candidate.hasnans:
            continue
        if (candidate != dates).any():
            readings = "year first or year last" if pattern.startswith("%y") else "day first or month first"
            raise TableFormatError(
                f"{format_first_value(column, dates.index[candidate != dates])}, which could be {readings}. "
                "Write dates as 2024-12-31."
            )
        if "%y" in pattern and dates.max().year - dates.min().year > _MAX_TWO_DIGIT_YEAR_SPAN:
            raise TableFormatError(
                f"{format_first_value(column, dates.index[dates == dates.max()])}, whose century is "
                "ambiguous. Write dates as 2024-12-31."
            )
    return dates.dt.tz_localize(None) + time_of_day


def _list_date_formats(strings: pd.Series) -> list[str]:
    """Return the formats that may apply to `strings`."""
    first_string = strings.iloc[0]
    with warnings.catch_warnings(action="ignore"):
        dayfirst_options = [False] if first_string[:4].isdigit() else [False, True]
        guesses = [guess_datetime_format(first_string, dayfirst) for dayfirst in dayfirst_options]
    formats = [
        *filter(None, guesses),
        *(pattern for pattern in _TWO_DIGIT_YEAR_FORMATS if pattern[2] in first_string),
    ]
    # With / or . the year is last by convention. Rely on that if the first field varies more than the last.
    if strings.str[:2].nunique() > strings.str[-2:].nunique():
        formats = [pattern for pattern in formats if not pattern.startswith(("%y/", "%y."))]
    return formats or ["ISO8601"]
