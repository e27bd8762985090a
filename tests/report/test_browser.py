import pytest
from support import chromium
from support.report_cases import SPECIAL_LABELS, make_special_label_cube, simulate_path_cube

import simkit as sk
from simkit.report.page import Page
from simkit.report.sections import Bullets, Claim, Command, Figure, Heading, Lead, Link, Paragraph, Table
from simkit.utils.formatting import escape_control_characters

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    with chromium.launch_browser() as browser:
        yield browser


def test_report_starts_with_finding_and_fits_print_width(browser, tmp_path):
    with chromium.open_validated_page(browser, sk.report(simulate_path_cube(), tmp_path)) as page:
        assert "true risk" in page.locator("header + p").inner_text()
        assert page.locator("img").count() >= 3
        assert page.evaluate(
            "[...document.images].every(image => image.width <= image.parentNode.clientWidth)"
        )
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})
        assert page.evaluate("document.documentElement.scrollWidth") <= 700


def test_report_escapes_cube_labels(browser, tmp_path):
    with chromium.open_validated_page(browser, sk.report(make_special_label_cube(), tmp_path)) as page:
        assert set(map(escape_control_characters, SPECIAL_LABELS)) <= set(
            page.locator("td").all_text_contents()
        )
        assert page.locator("script, img:not([src^='data:'])").count() == 0


def test_page_escapes_text_in_every_section(browser, tmp_path):
    text = " ".join(SPECIAL_LABELS)
    with sk.plot.together():
        figure = Figure.of(sk.plot.panels(3), text, text)
    sections = [kind(text) for kind in (Lead, Heading, Paragraph, Command)]
    sections += [Bullets([text]), Claim(*[text] * 5), Table([text], [text, [text]], text, [text]), figure]
    sections.append(Link(text, "javascript:alert(1)", text))
    with chromium.open_validated_page(browser, Page(text, sections, text).write(tmp_path / "a.html")) as page:
        assert page.locator("main").text_content().count(escape_control_characters(text)) == 20
        assert page.locator("img").get_attribute("alt") == escape_control_characters(text)
        assert page.evaluate("document.links[0].protocol") == "file:"
