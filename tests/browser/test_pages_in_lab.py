"""Scanned pages as a user meets them: real JupyterLab, a real kernel, Chromium. Replies are scripted."""

import pytest
from office import PICTURE, line, pdf

import browser
from loopback import Server, repl

if browser.MISSING:
    pytest.skip(f"needs {', '.join(browser.MISSING)}", allow_module_level=True)

from playwright.sync_api import expect

pytest.importorskip("pypdfium2")
pytestmark = pytest.mark.xdist_group("browser")


def open_and_zoom(holder, name):
    picture = holder.locator(".rlm-picture", has_text=name)
    picture.get_by_text(name).click()
    image = picture.locator(".rlm-zoom img")
    expect(image).to_have_js_property("naturalHeight", 1568)
    assert image.bounding_box()["height"] < 1568
    image.click()
    assert image.bounding_box()["height"] > 1568


def test_any_page_opens_and_zooms_in_a_record_and_in_a_review(tmp_path):
    model = Server()
    block = "from pathlib import Path\nRETURN(len(llm_map('Paid?', context, returns=bool)))"
    model.turn, model.sub = repl(block), '{"value": true}'
    try:
        with browser.lab(tmp_path) as lab:
            pdf(lab.folder / "scan.pdf", *[PICTURE + line(f"Stamp {nth}") for nth in range(1, 9)])
            tab = lab.open(
                f"from pathlib import Path\n_ = rlm.configure(**{model.settings})",
                "_ = rlm('Go.', [Path('scan.pdf')])",
            )
            tab.run()
            tab.wait_until_done()
            tab.page.locator("rlm-run .rlm-iteration > summary").click()
            row = tab.page.locator("rlm-run tr[data-row]", has_text="scan.pdf")
            row.get_by_title("Open this row").click()
            open_and_zoom(tab.page.locator("tr.rlm-opened"), "Page 8")
            tab.run_cell(1, "llm_map('Paid?', [Path('scan.pdf')], returns=bool).audit(1)")
            expect(card := tab.page.locator(".rlm-card")).to_contain_text("scan.pdf")
            open_and_zoom(card, "Page 2")
    finally:
        model.close()
