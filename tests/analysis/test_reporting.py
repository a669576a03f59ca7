import shutil

import jinja2
import pytest
from numpy.random import default_rng
from playwright.sync_api import sync_playwright

from analysis import compare, report
from analysis.plots.figure import render_html
from analysis.report_page import format_trial_config
from analysis.run_collection import RunCollection
from benchmarks.fake_runs import create_fake_run, generate_fake_log_probs
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.formatting import abbreviate_key
from bidaf.search import train
from tests.analysis.helpers import record_costs
from tests.helpers import copy_run, read_best_weights, run_local_search, write_questions

POINT_SELECTOR = "[data-chart=curves] [class*=points_f1] path"
HTML_INJECTION = '</script><img src=x onerror="window.broken=1"><!--'
OFFLINE_BROWSER_ARGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def open_page():
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=browser, args=OFFLINE_BROWSER_ARGS
        ).new_page()
        errors = []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda r: r.url.startswith("file:") or errors.append(r.url))

        def load_page(path):
            page.goto(path.as_uri())
            page.wait_for_selector("body[data-rendered]", timeout=120_000)
            return page

        yield load_page
        assert not errors


def test_report_in_browser_renders_sorts_and_handles_pointer_events(asha_run, tmp_path, open_page):
    figures = report(asha_run, tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    assert {"progress", "curves", "importance", "settings", "growth", "errors"} <= set(figures)
    for name in figures:
        assert page.locator(f"[data-chart={name}] .role-mark path").count() > 0, name
    page.locator("#leaderboard th", has_text="nll").click()
    column = page.locator("#leaderboard td:nth-child(6)").all_inner_texts()
    assert column == sorted(column, key=float, reverse=True) and len(column) == 9
    point = page.locator(POINT_SELECTOR).last
    point.hover(force=True)
    assert "verdict" in page.locator("#vg-tooltip-element").inner_text()
    dimmed = page.locator('[data-chart=curves] .role-mark path[opacity="0.1"]')
    assert not dimmed.count()
    point.click(force=True)
    dimmed.first.wait_for(state="attached")


def test_report_at_1300_pixels_clips_nothing(asha_run, grid_run, tmp_path, open_page):
    run = copy_run(asha_run, tmp_path / "a-search-with-a-rather-long-name")
    record_costs(run, {number: (12_345_678 + number, 1234.5) for number in range(9)})
    report([run, grid_run], tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    page.set_viewport_size({"width": 1300, "height": 800})
    overflows = page.locator("html, .scroll, .row").evaluate_all(
        "elements => elements.map(element => element.scrollWidth - element.clientWidth)"
    )
    assert not any(overflows)
    headings = set(page.locator("#leaderboard th, [id^=settings-] th").all_text_contents())
    assert headings > {"parameter_count", *map(abbreviate_key, asha_run.manifest.search.space)}
    assert page.locator("[data-chart=pareto] .role-mark path").count() > 0


def test_report_of_grid_has_comparison_and_no_seed_panel(grid_run, tmp_path):
    figures = report(grid_run, tmp_path / "report.html")
    table = (tmp_path / "report.html").read_text().partition('id="comparison-1"')[2]
    for row in compare(grid_run, "subwords.encoder").format_rows():
        assert "".join(f"<td>{value}</td>" for value in row.values()) in table
    assert "comparison-2" not in table
    assert len(figures["settings"].spec["datasets"]) == 1
    assert "seed" not in str(figures["settings"].spec)


def test_report_with_html_in_user_text_escapes_it(tmp_path, open_page):
    questions = [
        q._replace(text=q.text + HTML_INJECTION) for q in generate_synthetic_split("synthetic/dev")
    ]
    dev = write_questions(tmp_path / "dev.jsonl", questions)
    variants = {
        "reference": {"model.dropout": 0.1},
        HTML_INJECTION.replace(".", ""): {"model.dropout": 0.2},
    }
    overrides = {"data.dev": str(dev), "variants": variants, "budget.epochs": 0.2, "seeds": 1}
    report(run_local_search(tmp_path / "<b>run", "fast", overrides), tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    tooltips = set()
    for point in page.locator(POINT_SELECTOR).all():
        for event in ("pointermove", "mousemove"):  # The points overlap.
            point.dispatch_event(event)
        tooltips.add(page.locator("#vg-tooltip-element").text_content())
    assert any("</script><img" in text for text in tooltips)
    assert HTML_INJECTION in page.locator("blockquote b").first.text_content()
    assert page.locator("h1").inner_text().startswith("<b>run")
    assert not page.locator("img").count() and page.evaluate("window.broken") is None


@pytest.mark.parametrize(
    ("format", "magic_bytes"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("pdf", b"%PDF")]
)
def test_report_with_charts_out_saves_every_chart(grid_run, tmp_path, format, magic_bytes):
    figures = report(grid_run, tmp_path / "r.html", charts_out=tmp_path, format=format)
    assert all(
        (tmp_path / f"{name}.{format}").read_bytes().startswith(magic_bytes) for name in figures
    )


def test_trial_config_of_best_trial_reproduces_its_weights(asha_run, tmp_path):
    best_trial = RunCollection(asha_run).trial_views[0]
    (tmp_path / "best.yaml").write_text(format_trial_config(best_trial))
    retrained = train(tmp_path / "best.yaml", out=tmp_path / "run")
    assert retrained.trials[0].settings == best_trial.trial.settings
    assert retrained.trials[0].curve[-1].nll == best_trial.trial.curve[-1].nll
    assert retrained.rank_trials()[0][1].step == best_trial.best_evaluation.step
    assert read_best_weights(retrained) == read_best_weights(asha_run, best_trial.trial.number)


def test_report_with_more_variants_than_colors_plots_all_trials(tmp_path):
    variants = {f"v{number}": {"train.seed": number} for number in range(21)}
    grid = {"space": {}, "variants": variants}
    run = create_fake_run(
        tmp_path / "run", grid, 2, lambda dev, rank: generate_fake_log_probs(dev, default_rng(rank))
    )
    assert (
        "21 trial(s)" in report(run, tmp_path / "report.html")["curves"].spec["title"]["subtitle"]
    )


def test_render_html_with_undefined_template_variable_raises():
    with pytest.raises(jinja2.UndefinedError, match="title"):
        render_html("base.html", {})
