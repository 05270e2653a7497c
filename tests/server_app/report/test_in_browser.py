"""The pages in Chromium: $FEDWILD_TEST_BROWSER, or else one on the PATH."""

import os
import shutil

import pytest

from server_app.report.comparison import comparison_page
from server_app.report.page import run_page

pytestmark = pytest.mark.xdist_group("browser")

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
NAMES = ["<script>alert(1)", "=1+1", "$x^$"]
MORE_NAMES = ['"><img src=x onerror=alert(1)>', "</svg></style><b>", "{{ 7 * 7 }}", "w" * 150]
SCREENS = (("screen", 1280), ("screen", 360), ("print", 688))
OVERFLOWING = """() => {
  const width = document.documentElement.clientWidth;
  const scrolled = matchMedia("screen").matches ? ".scrolls *" : ":not(*)";
  const wide = [...document.querySelectorAll("body *")].filter(each => {
    const box = each.getBoundingClientRect();
    return box.width && (box.left < -1 || box.right > width + 1) && !each.matches(scrolled);
  });
  const tables = [...document.querySelectorAll(".scrolls")].filter(
    each => width > 1000 && each.scrollWidth > each.clientWidth + 1);
  const page = document.documentElement.scrollWidth > width ? [document.body] : [];
  return [...wide, ...tables, ...page].map(each => each.outerHTML.slice(0, 80));
}"""


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("FEDWILD_TEST_BROWSER") or next(
        filter(None, map(shutil.which, BROWSERS)), None
    )
    if not program:
        pytest.skip("No browser: install Chromium, or name one in FEDWILD_TEST_BROWSER")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page's file offline, and return the tab and whatever was wrong at any width."""
    context = browser.new_context(offline=True)

    def visit(html):
        (file := tmp_path / "page.html").write_text(html, encoding="utf-8")
        tab, faults = context.new_page(), []
        tab.on("request", lambda it: it.url == file.as_uri() or faults.append(("request", it.url)))
        tab.on("console", lambda it: faults.append(("console", it.text)))
        tab.on("pageerror", lambda it: faults.append(("error", it.message)))
        tab.on("dialog", lambda it: (faults.append(("dialog", it.message)), it.dismiss()))
        tab.goto(file.as_uri())
        faults += [("script", "")] * tab.locator("script, [onerror]").count()
        for media, width in reversed(SCREENS):
            tab.emulate_media(media=media)
            tab.set_viewport_size({"width": width, "height": 800})
            faults += [("overflow", media, width, each) for each in tab.evaluate(OVERFLOWING)]
        return tab, faults

    yield visit
    context.close()


def texts(tab, selector):
    return {text.strip() for text in tab.locator(selector).all_text_contents()}


def test_the_checks_notice_a_bad_page(visit):
    _, faults = visit('<script>alert(1); x</script><img src="a.png"><p style="width:400px">a')
    kinds = {"request", "console", "error", "dialog", "script", "overflow"}
    assert {fault[0] for fault in faults} == kinds


def test_a_real_run_of_three_sites_with_hostile_names(visit, train, write_stripes, tmp_path):
    palettes = dict(zip([*NAMES, "<b>"], ("dusk", "paper", "rust", "zoo"), strict=True))
    for domain, palette in palettes.items():
        for label, pattern in zip(NAMES, ("across", "checks", "down"), strict=True):
            write_stripes(tmp_path / "data" / domain / label, pattern, palette, 20)
    run = train(
        f"data.path={tmp_path / 'data'}",
        "data.holdout='<b>'",
        "data.calibration_share=0.25",
        "dp_descriptors.epsilon=50",
    )
    tab, faults = visit(run.folder.report_file.read_text(encoding="utf-8"))
    assert faults == []
    assert "On the unseen <b>, balanced accuracy is" in tab.locator("#verdict").inner_text()
    assert {f"{name}-0" for name in NAMES} <= texts(tab, "#weights .keys span")
    assert {"=1+1-0", "$x^$-0"} <= texts(tab, "#shift svg text")
    assert set(NAMES) <= texts(tab, "#classes .heat th span")
    assert all(f"{name}-0" in tab.locator("#sites").inner_text() for name in NAMES)


def test_a_hundred_sites_and_a_hundred_classes(visit, made_up):
    names = [*NAMES, *MORE_NAMES]
    classes = [*names, *(f"class {index}" for index in range(100 - len(names)))]
    record = made_up(names[0], sites=100, domains=names, classes=classes, images=60)
    tab, faults = visit(run_page(record, pytest.fail))
    assert faults == []
    assert tab.title().startswith(names[0])
    assert set(names) == texts(tab, "#shift .bands span")
    assert tab.locator("#shift .frame .marker").count() == 100
    assert tab.locator("#shift img").evaluate("each => each.naturalWidth") == 100
    assert all(name in tab.locator("#classes").text_content() for name in names)

    rows = tab.locator("#coverage tbody tr:visible")
    assert rows.count() == 12
    tab.emulate_media(media="print")
    assert rows.count() == 101
    tab.emulate_media(media="screen")
    tab.locator("#coverage label").click()
    assert rows.count() == 101


def test_the_samples_of_many_targets_load_and_fit(visit, task_run):
    tab, faults = visit(task_run("multitask").folder.report_file.read_text(encoding="utf-8"))
    assert faults == []
    widths = tab.locator("#samples img").evaluate_all("all => all.map(each => each.naturalWidth)")
    assert set(widths) == {120}
    assert texts(tab, ".legend span") == {"background", "ball", "crate"}


def test_a_comparison(visit, made_up):
    runs = [made_up(name, domains=NAMES, unseen=MORE_NAMES[0]) for name in [*NAMES, MORE_NAMES[3]]]
    tab, faults = visit(comparison_page(runs))
    assert faults == []
    assert texts(tab, "#learning .keys span") == {run.name for run in runs}


@pytest.mark.slow
@pytest.mark.drill
def test_a_real_run_of_a_hundred_sites(visit, train, write_stripes, tmp_path):
    for domain, palette in zip(NAMES[:2], ("dusk", "rust"), strict=True):
        for label in ("across", "down"):
            write_stripes(tmp_path / "data" / domain / label, label, palette, 250)
    run = train(
        f"data.path={tmp_path / 'data'}",
        "data.holdout=null",
        "data.sites_per_domain=50",
        "data.split_rule=balanced",
        "recipe=fedavg",
        "methods=[group_dro,dp_descriptors,mahalanobis,calibration]",
        "dp_descriptors.epsilon=200",
        "train.epochs=1",
    )
    tab, faults = visit(run.folder.report_file.read_text(encoding="utf-8"))
    assert faults == []
    assert "could not be drawn" not in tab.content()
    assert tab.locator("#sites tbody tr").count() == 100
    assert set(NAMES[:2]) == texts(tab, "#shift .bands span")
