"""`table`: format the table of any result as text, CSV, Markdown or LaTeX."""

import re
from collections.abc import Callable
from dataclasses import replace

from simkit.exceptions import SettingError
from simkit.report.page import Page
from simkit.report.renderers.table_formats import format_csv, format_latex, format_markdown
from simkit.report.sections import Table
from simkit.utils.validation import validate_choice


def table(
    result: object,
    format: str = "text",
    *,
    against: str = "true_risk",
    values: str | None = None,
    columns: str | None = None,
    caption: str | None = None,
    label: str | None = None,
) -> str:
    """Format the table of a result, with Monte Carlo standard errors.

    Parameters
    ----------
    result : Dataset, Audit, study result or DataFrame
        A result from simkit. In a DataFrame, a column `NAME_mcse` holds the standard errors of `NAME`.
    format : {"text", "csv", "markdown", "latex"}
        CSV has every summary unrounded, with one row for each cell. The other formats are rounded.
    against : {"true_risk", "expected_risk"}
        For a cube, the target of the variance and the RMSE: each replicate's own risk, which gives
        `error_variance` and `rmse`, or the mean risk, which gives `variance` and `rmse_expected`.
    values : str, optional
        Show only this summary, such as "rmse".
    columns : str, optional
        With `values`, the dimension whose labels become the columns, such as "estimator".
    caption : str, optional
        Plain text that replaces the caption of the first table. CSV has no caption.
    label : str, optional
        The LaTeX label of the first table, such as "tab:rmse". Further tables get "-2", "-3" appended.

    Returns
    -------
    str

    Examples
    --------
    >>> import simkit as sk
    >>> result = sk.estimate([1, 2, 3, 4, 5], [1, 3, 2, 5, 4], sk.LeastSquares(), {"LOOCV": sk.LeaveOneOut()})
    >>> print(table(result, "markdown"))
    Estimated risk: squared loss, 5 rows.
    <BLANKLINE>
    | Estimator | Estimate |
    | :-- | --: |
    | LOOCV | 1.811 |
    <BLANKLINE>
    """
    formatters: dict[str, Callable[[Table], str]] = {
        "text": _format_text,
        "csv": format_csv,
        "markdown": format_markdown,
        "latex": format_latex,
    }
    format_table = formatters[validate_choice("format", format, formatters)]
    validate_choice("risk", against, ["true_risk", "expected_risk"])
    if label is not None and not re.fullmatch(r"[\w:.-]+", str(label), re.ASCII):
        raise SettingError(f"label must consist of letters, digits and the characters :.-_; got {label!r}.")
    if values is None and columns is None:
        tables = _extract_tables(result, against, tidy=format == "csv")
    else:
        from simkit.report.builders.pivot import build_pivot_table

        tables = [build_pivot_table(result, values, columns, is_rounded=format != "csv")]
    if not tables:
        raise SettingError(f"This {type(result).__name__} has no table.")
    if format == "csv":
        return format_table(tables[0])
    if caption is not None:
        tables[0] = replace(tables[0], caption=str(caption))
    if format == "latex" and label is not None:
        labels = [label, *(f"{label}-{number}" for number in range(2, len(tables) + 1))]
        return "\n".join(map(format_latex, tables, labels, strict=True))
    separator = "\n\n" if format == "text" else "\n"
    return separator.join(map(format_table, tables))


def build_main_table(result: object, caption: str = "") -> Table:
    """Return the first table of a Dataset, a DataFrame or a Table, with `caption` before its own."""
    main_table = _extract_tables(result, "true_risk", tidy=False)[0]
    return replace(main_table, caption=f"{caption} {main_table.caption}".strip())


def _format_text(table: Table) -> str:
    from simkit.report.renderers.terminal import format_plain_text, render_section

    return format_plain_text(render_section(table))


def _extract_tables(result: object, against: str, tidy: bool) -> list[Table]:
    if isinstance(result, Table):
        return [result]
    if isinstance(result, Page):
        return [section for section in result.sections if isinstance(section, Table)]
    for method_name in ("table", "page"):
        if callable(getattr(type(result), method_name, None)):
            return _extract_tables(getattr(result, method_name)(), against, tidy)

    import pandas as pd
    import xarray as xr

    from simkit.report.builders.tables import build_dataframe_table, build_tables, build_tidy_table

    if isinstance(result, pd.DataFrame):
        return [build_dataframe_table(result)]
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    if not isinstance(result, xr.Dataset):
        raise SettingError(
            f"A table needs a result from simkit or a DataFrame; got a {type(result).__name__}."
        )
    return [build_tidy_table(result)] if tidy else build_tables(result, against)
