"""Test the order and the wording of a study's report and terminal summary."""

import pytest
import xarray as xr

import simkit as sk
from simkit.report.page import Page
from simkit.report.sections import Figure, Heading, Lead, Table
from simkit.study.glossary import GLOSSARY
from simkit.study.presentation import truncate_table


class SignStudy(sk.Study):
    """Is the value positive?"""

    value: float = sk.setting(1.0, "the measured value")
    wrong_way, right_way = ("leaky",), ("valid",)
    glossary_terms = ("bias", ("<sign>", "Whether a number is above 0."))
    explanation = """
        First
        paragraph.

        Second paragraph.
    """

    def run(self):
        self.store("cube", xr.Dataset({"value": self.value}))

    def finding(self, data):
        return f"It is {self.value:g}."

    def claims(self, data):
        yield sk.Claim("It is positive.", data["cube"].value, above=0, takeaway="Expect a gain.")
        yield sk.Claim("It is negative.", data["cube"].value, below=0, expect="fails")

    def figures(self, data):
        for caption in "Main.", "Other.":
            ax = sk.plot.panels()
            for label in "other", "valid", "leaky":
                ax.plot([0, 1], color=sk.plot.color(label))
            yield caption, ax


@pytest.fixture(scope="module")
def result():
    return sk.run_study(SignStudy)


def test_page_opens_with_takeaway_and_main_figure(result):
    lead, figure, *sections = result.page().sections
    assert lead == Lead("Expect a gain. It is 1.")
    assert isinstance(figure, Figure) and figure.caption == "Main."
    headings = [section.text for section in sections if isinstance(section, Heading)]
    assert headings[:6] == ["Why it happens", "Terms", "Misconceptions", "Claims", "More figures", "Tables"]


def test_stored_page_keeps_explanation_and_escaped_definitions(result, tmp_path):
    result.page().save(tmp_path)
    document = Page.load(tmp_path).html()
    assert "<p>First paragraph.</p>" in document and "<dt>&lt;sign&gt;</dt>" in document
    assert GLOSSARY["bias"] in document


@pytest.mark.parametrize(
    ("value", "takeaway"),
    [
        (-1, "With these settings, “It is positive” is false. It is -1."),
        (0, "This run cannot confirm or refute “It is positive” (too close to call). It is 0."),
    ],
)
def test_takeaway_follows_verdict(value, takeaway):
    assert sk.run_study(SignStudy, value=value).takeaway == takeaway


def test_summary_shows_misconception_as_refuted(result):
    assert str(result).endswith("refuted    Misconception: “It is negative.”") and "fail" not in str(result)
    assert result.to_dict()["finding"] == "It is 1. Of 2 claims, 1 holds and 1 fails."


def test_figures_reserve_colors_for_wrong_way_and_right_way(result):
    other, valid, leaky = (line.get_color() for line in result.figures[0].drawing.axes[0].lines)
    assert (valid, leaky) == (sk.plot.RIGHT, sk.plot.WRONG) and other not in (valid, leaky)


def test_unknown_glossary_term_is_rejected_before_run(monkeypatch):
    monkeypatch.setattr(SignStudy, "glossary_terms", ["bais"])
    monkeypatch.setattr(SignStudy, "run", lambda self: pytest.fail("run was called"))
    with pytest.raises(sk.SettingError, match="Did you mean 'bias'"):
        sk.run_study(SignStudy)


@pytest.mark.parametrize(
    ("rows", "kept_count", "notes"),
    [
        ([[1]] * 16, 16, []),
        ([[1]] * 20, 16, ["The report has 4 more rows."]),
        (["group", *[[1]] * 7] * 3, 8, ["The report has 14 more rows."]),
        (["group", *[[1]] * 20], 13, ["The report has 8 more rows."]),
    ],
)
def test_truncate_table_keeps_whole_groups(rows, kept_count, notes):
    table = truncate_table(Table(["x"], rows))
    assert (table.rows, table.notes) == (rows[:kept_count], notes)
