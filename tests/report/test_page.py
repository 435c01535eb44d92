"""The interactive HTML page, tested in Chromium and in Firefox."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import bench
from support import ROOT, make_suite, make_table, run

MARKUP = "</script><img src=x onerror=alert(1)> <b>&amp; $x$"
LONG_NAME = f"{MARKUP.replace('</script>', '')} of_some_57_chars"
TIMEOUT_SECONDS = 180
"""Allows for parsing the embedded Plotly bundle on a heavily loaded machine."""
CHROMIUM_PATH, FIREFOX_PATH = (
    next(filter(None, map(shutil.which, names)), None)
    for names in (["chromium", "chromium-browser", "google-chrome"], ["firefox-esr", "firefox"])
)
requires_chromium = pytest.mark.skipif(CHROMIUM_PATH is None, reason="Chromium is not on the PATH")
requires_firefox = pytest.mark.skipif(FIREFOX_PATH is None, reason="Firefox is not on the PATH")

PRINT_SCRIPT = """(() => {
    dispatchEvent(new Event("beforeprint"));
    const plots = [...document.querySelectorAll(".plot")];
    const drawn = plots.map((plot) => plot.querySelector(".trace path, image") !== null);
    dispatchEvent(new Event("afterprint"));
    return drawn;
})()"""
CLIPPED_LABELS_SCRIPT = """[...document.querySelectorAll(".cartesianlayer text")]
    .filter((text) => text.checkVisibility())
    .filter((text) => {
        const box = text.getBoundingClientRect();
        const plot = text.closest(".plot").getBoundingClientRect();
        return box.left < plot.left - 1 || box.right > plot.right + 1;
    }).map((text) => text.textContent)"""
PLOT_FILLS_WIDTH_SCRIPT = """(({ layout, clientWidth }) => layout?.width === clientWidth)(
    document.querySelector(".plot"))"""
SORT_BY_GAP_SCRIPT = """(() => {
    const table = document.querySelector("table");
    [...table.querySelectorAll("th")].find((header) => header.textContent.includes("gap")).click();
    return [...table.querySelectorAll("td.name")].map((cell) => cell.textContent.replace(" §", ""));
})()"""


@pytest.fixture(scope="module")
def results_and_page(tmp_path_factory):
    """Results with 15 classes and markup in their names, and the path of their page."""
    directory, frame = tmp_path_factory.mktemp("page"), make_table("regression", rows=450)
    labels = [f"{MARKUP} {index}" for index in np.argsort(np.argsort(frame.y)) // 30]
    frame.rename(columns={"a": MARKUP}).assign(y=labels).to_csv(directory / "data.csv", index=False)
    config = make_suite(
        {"path": str(directory / "data.csv")},
        {"max_rounds": 5},
        title=MARKUP,
        entries=["linear/default"],
        models=[LONG_NAME],
        optimizers=["stopped", "random"],
        model={LONG_NAME: {"use": "lightgbm"}},
    )
    results = run(config, cache=False)
    results.write_html(directory / "page.html")
    return results, directory / "page.html"


@pytest.fixture
def open_page():
    """Yield a function that opens a file offline. An error, dialog or request fails the test."""
    with sync_playwright() as playwright:
        browser, violations = playwright.chromium.launch(executable_path=CHROMIUM_PATH), []

        def open_file(file, width):
            page = browser.new_page(viewport={"width": width, "height": 844}, offline=True)
            page.set_default_timeout(1000 * TIMEOUT_SECONDS)
            page.on("pageerror", violations.append)
            page.on("dialog", lambda dialog: (violations.append(dialog.message), dialog.dismiss()))
            page.on("console", lambda log: log.type == "error" and violations.append(log.text))
            page.goto(Path(file).resolve().as_uri())
            page.on(
                "request",
                lambda request: request.url[:5] == "data:" or violations.append(request.url),
            )
            return page

        yield open_file
        browser.close()
    assert violations == []


@pytest.mark.slow
@requires_chromium
def test_page_in_chromium(results_and_page, open_page):
    results, file = results_and_page
    page = open_page(file, 1440)
    assert page.title() == page.locator("h1").inner_text() == MARKUP
    assert page.evaluate(SORT_BY_GAP_SCRIPT)[:-1] == list(results.leaderboard.entry)
    assert page.evaluate(SORT_BY_GAP_SCRIPT)[:-1] == list(results.leaderboard.entry)[::-1]

    page.locator("nav").get_by_text("Searches").click()
    page.locator(".explorer select").select_option(label=f"{LONG_NAME}: num_leaves")
    page.locator(".explorer .plot").scroll_into_view_if_needed()
    points = page.locator(".explorer .point")
    points.first.hover(force=True)
    expect(points).to_have_count(6)
    tooltip = page.locator(".explorer .hovertext")
    for expected in ("random: trial 0, fold 0, seed 0", f"{LONG_NAME} on data", "learning_rate = "):
        expect(tooltip).to_contain_text(expected)

    tick = page.locator(".explorer .xtick text").first
    for scheme, color in (("dark", "rgb(255, 255, 255)"), ("light", "rgb(0, 0, 0)")):
        page.emulate_media(color_scheme=scheme)
        expect(tick).to_have_css("fill", color)

    assert set(page.evaluate(PRINT_SCRIPT)) == {True}
    assert page.locator(".heatmaplayer image").count() == 1
    swatches = page.locator(".legend button", has_text=" linear").locator("span").all()
    assert len({swatch.get_attribute("style") for swatch in swatches}) == 1
    assert page.locator("main img, main b, main a").count() == 0

    page.locator("nav").get_by_text("All scores").click()
    for width in (390, 844, 390):
        page.set_viewport_size({"width": width, "height": 2000})
        page.evaluate("scrollTo(0, 0)")
        page.wait_for_function(f"() => {PLOT_FILLS_WIDTH_SCRIPT}")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CLIPPED_LABELS_SCRIPT) == []
    expect(page.locator(".scroll-hint").first).to_be_visible()
    page.locator(".table").first.evaluate("table => table.scrollLeft = 1000")
    assert page.locator("td.name").first.bounding_box()["x"] >= 0


@pytest.mark.slow
@requires_chromium
def test_replay_page_has_every_section_of_the_markdown(no_figures, open_page):
    results = bench.load(ROOT / "tests/formats/1/replay")
    results.write_html("page.html")
    page = open_page("page.html", 390)
    assert set(page.evaluate(PRINT_SCRIPT)) == {True}
    markdown = b"".join(results.render_report().values())
    assert page.locator("main table").count() == len(re.findall(rb"(?m)^\|[-:|]+$", markdown))
    assert {"Recommendation: ", "Search progress"} <= {
        text[:16] for text in page.locator("strong, h4").all_text_contents()
    }


@pytest.mark.slow
@requires_firefox
def test_page_in_firefox(results_and_page):
    results, file = results_and_page
    driver = pytest.importorskip("marionette_driver")
    browser = driver.marionette.Marionette(
        bin=FIREFOX_PATH, headless=True, port=0, startup_timeout=TIMEOUT_SECONDS
    )

    def evaluate(script):
        return browser.execute_script(f"return {script}", sandbox=None)

    try:
        browser.start_session(timeout=TIMEOUT_SECONDS)
        browser.set_window_rect(width=500, height=2000)
        browser.navigate(file.as_uri())
        assert evaluate(SORT_BY_GAP_SCRIPT)[:-1] == list(results.leaderboard.entry)
        driver.Wait(browser, TIMEOUT_SECONDS).until(lambda _: evaluate(PLOT_FILLS_WIDTH_SCRIPT))
        assert evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert evaluate(CLIPPED_LABELS_SCRIPT) == []
        assert set(evaluate(PRINT_SCRIPT)) == {True}
    finally:
        browser.cleanup()


def test_write_html_overwrites_only_generated_pages():
    results, file = bench.load(ROOT / "tests/formats/2/results"), Path("page.html")
    file.write_text("user content")
    with pytest.raises(bench.UserError, match="not written by boostbench"):
        results.write_html(file)
    assert file.read_text() == "user content"
    file.unlink()
    for _ in range(2):
        results.write_html(file)
    assert "lightgbm/random" in file.read_text(encoding="utf-8")
