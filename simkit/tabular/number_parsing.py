"""Parse text as numbers, with decimal commas, thousands separators, currencies and units."""

import pandas as pd

from simkit.exceptions import TableFormatError

MAX_EXACT_INTEGER = 2**53  # float64 cannot represent every integer above it
# Any non-ASCII character before a number is taken for a currency sign.
_PREFIX_PATTERN = "(?:[A-Z]{0,2}[$]|USD|EUR|GBP|CHF|JPY|INR|[^\x00-\x7f\u2212\u2013\u2264\u2265]) ?"
_SUFFIX_PATTERN = "[ \u202f]?(?:[%$]|[A-Za-z\u00a1-\U0010ffff][A-Za-z\u00a1-\U0010ffff/.]{0,11}(?:\\^[23])?)"
_SCALE_UNIT_PATTERN = "%|[$€£¥]?([kKmMB]|bn)"  # 900 beside 5k is not in thousands
_GROUP_SEPARATORS = " '\u00a0\u202f\u2019"  # thousands separators other than the point and the comma
NUMBER_PATTERNS = {  # by decimal mark
    mark: rf"[-+]?(([0-9]+|[1-9][0-9]{{0,2}}([{separator}{_GROUP_SEPARATORS}][0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)([eE][-+]?[0-9]+)?|[-+]?[iI]nf(inity)?"
    for mark, separator in (".,", ",.")
}


def split_units(strings: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the numerals without their units, and the units of the values that have one.

    In the numerals, (1), 1- and the Unicode minus are rewritten as -1.
    """
    if strings.str.fullmatch("-?[0-9.,]+").all():  # the patterns below are slow to compile
        return strings, strings[:0]
    strings = strings.str.removeprefix("'").str.replace("\u2212", "-")
    strings = strings.str.replace(r"^\((.*)\)$|^([0-9.,]+)-$", r"-\1\2", regex=True)
    pattern = f"^(-?)({_PREFIX_PATTERN})?([-+.,]*[0-9](?:.*[0-9])?)({_SUFFIX_PATTERN})?$"
    numerals = strings.str.replace(pattern, r"\1\3", regex=True)
    units = strings[numerals != strings].str.replace(pattern, r"\2\4", regex=True).str.strip()
    # "1 year" and "2 years" have the same unit, but "1 m" and "2 ms" do not.
    return numerals, units.str.removesuffix(".").str.replace(r"^(..+)s$", r"\1", regex=True)


def match_numbers(numerals: pd.Series) -> pd.Series:
    """Return a mask of the `numerals` that are numbers under either decimal mark."""
    return numerals.str.fullmatch("|".join(NUMBER_PATTERNS.values()))


def format_first_value(column: pd.Series, row_numbers: pd.Index) -> str:
    return f"Column {column.name!r} holds {column[row_numbers[0]]!r} in row {row_numbers[0]}"


def parse_numbers(
    column: pd.Series, strings: pd.Series, decimal_mark: str | None, delimiter: str
) -> pd.Series:
    """Parse `strings`. The table's `decimal_mark` applies if they are valid numbers under both marks."""
    numerals, units = split_units(strings)
    matches = {mark: numerals.str.fullmatch(pattern) for mark, pattern in NUMBER_PATTERNS.items()}
    valid_marks = [mark for mark in matches if matches[mark].all()]
    if not valid_marks:
        raise TableFormatError(
            f"{format_first_value(column, strings.index[~matches['.']])} but "
            f"{strings[~matches[',']].iloc[0]!r} in another row. Use one decimal mark."
        )
    if len(valid_marks) == 1:
        decimal_mark = valid_marks[0]
    elif decimal_mark is None:
        is_ambiguous = numerals.str.contains("," if delimiter in ",\t " else "[.,]")
        if is_ambiguous.any():
            raise TableFormatError(
                f"{format_first_value(column, strings.index[is_ambiguous])}, whose separator could be for "
                "decimals or thousands. Save the numbers without a thousands separator, or with other than "
                "three decimals."
            )
    if units.nunique() > 1:
        raise TableFormatError(
            f"{format_first_value(column, units.index[units != units.iloc[0]])}, among other units. "
            "Use one unit."
        )
    if units.str.fullmatch(_SCALE_UNIT_PATTERN).any():
        unscaled_rows = numerals.index[numerals.str.contains("[1-9]")].difference(units.index)
        if len(unscaled_rows):
            raise TableFormatError(
                f"{format_first_value(column, unscaled_rows)}, among values in {units.iloc[0]!r}. "
                "Use one unit."
            )
    separators = ("." if decimal_mark == "," else ",") + _GROUP_SEPARATORS
    numerals = numerals.str.replace(f"[{separators}]", "", regex=True).str.replace(",", ".")
    values = numerals.astype("float64[pyarrow]").astype(float)
    if values.abs().max() >= MAX_EXACT_INTEGER and numerals.str.fullmatch("-?[0-9]+").all():
        # Identifiers must stay distinct: as integers if they fit, and otherwise as text.
        return numerals.astype("int64[pyarrow]").astype("Int64") if values.abs().max() < 2**63 else numerals
    values[units.index[units == "%"]] /= 100
    return values
