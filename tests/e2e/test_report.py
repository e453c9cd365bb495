"""The HTML report of a comparison, as text and in a browser."""

import shutil

import pytest

from lmir_es.evaluation.comparison import ParameterCurve, compare_runs
from lmir_es.evaluation.report import write_report

MARKUP = '</script><img src="x" onerror="document.title=1"><!-- $\\frac{$ {{ 1 }} &amp;'
TEXTS = {"a": "深蓝大海", "b": MARKUP}


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    qrels = {"1": {"a": 2, "b": 0}, MARKUP: {"b": 1}}
    runs = {
        "base": {"1": {"b": 3, "__proto__": 2, "a": 1}, MARKUP: {"a": 2, "b": 1}},
        MARKUP: {"1": {"a": 1}},
    }
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(
        path,
        compare_runs(qrels, runs, latencies_ms={"base": 2.5}),
        queries={"1": "蓝色大海", MARKUP: MARKUP},
        texts=lambda ids: TEXTS,
        curves=[
            ParameterCurve(
                MARKUP, f"平滑 {MARKUP}", "AP", ((100, 0.2), (1000, 0.3)), log_scale=True
            )
        ],
        summary={MARKUP: MARKUP},
        title=MARKUP,
    )
    return path


def test_the_page_contains_the_metrics_and_escapes_all_text(report_path):
    html = report_path.read_text(encoding="utf-8")
    for expected in ("0.4167", "+20.0%", "2.5 ms", "at 平滑", "counted as zero"):
        assert expected in html
    assert html.count("<svg") == 3
    assert "<img" not in html


def test_the_page_works_offline_in_a_browser(report_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(offline=True, viewport={"width": 400, "height": 800})
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report_path.as_uri())

        baseline = page.locator(".column").first
        assert page.inner_text("#query-text") == "蓝色大海"
        assert baseline.locator("li p").all_text_contents() == [MARKUP, "", "深蓝大海"]
        grades = baseline.locator(".grade").all_text_contents()
        assert grades == ["not relevant", "unjudged", "relevant (2)"]
        assert f"平滑 {MARKUP}" in page.locator(".curve svg text").all_text_contents()

        page.click(".regressed-query")
        assert page.inner_text("#query-text") == page.title() == MARKUP
        assert page.locator(".value").all_text_contents() == ["0.5000", "0.0000"]
        page.click("#previous")
        assert page.inner_text("#query-text") == "蓝色大海"
        page.select_option("#query", index=1)
        assert page.is_disabled("#next")

        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert (errors, requests) == ([], [report_path.as_uri()])


def test_size_is_bounded_on_thousands_of_queries(tmp_path):
    qrels = {str(query): {f"{query}-0": 1} for query in range(2000)}
    run = {query: {f"{query}-{n}": n for n in range(12)} for query in qrels}
    path = tmp_path / "report.html"
    write_report(
        path,
        compare_runs(qrels, {"alone": run}, measures=["AP"]),
        texts=lambda ids: dict.fromkeys(ids, "\ud800 " + "long text " * 1000),
    )
    assert "The 200 of 2,000 queries" in path.read_text(encoding="utf-8")
    assert path.stat().st_size < 1_000_000
