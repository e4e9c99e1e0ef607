import csv
import json
import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import crossward
from helpers import variant

SITES = {
    "Hospital 1": "<script>alert(1)</script>",
    "Hospital 2": "_$\\frac$ & co",
    "Hospital 3": "=1+1",
}


@pytest.fixture(scope="module")
def paper(simulated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")

    def odd(stays):
        rare = (
            pl.when(pl.col("subject_id") < "P000003")
            .then(pl.lit("rare-pathway"))
            .otherwise("pathway")
        )
        return stays.with_columns(pl.col("site").replace(SITES), pathway=rare)

    study = variant(simulated, folder, odd, include={"usual": "subject_id <> 'P000010'"})
    crossward.run(study, folder / "out", methods=["paper"])
    return folder / "out"


@pytest.mark.xdist_group("paper")
def test_the_page_is_offline_opens_with_the_verdict_and_keeps_text_as_text(paper):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    trouble, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.goto((paper / "report.html").as_uri())
        assert page.locator("h2").first.inner_text() == "Verdict"
        assert page.locator("svg").count() == 5
        assert page.locator("script").count() == 0
        for site in SITES.values():
            assert site in page.inner_text("body")
            assert site in page.locator("svg").first.text_content()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert (trouble, requests) == ([], [(paper / "report.html").as_uri()])


@pytest.mark.xdist_group("paper")
def test_the_papers_tables_hold_the_results(paper):
    scores = json.loads((paper / "results.json").read_text())["scores"]
    for name, split, methods in (
        ("table1", "internal", ["masked", "contrastive", "supervised", "practice_invariant"]),
        ("table2", "external", ["masked", "contrastive", "supervised", "practice_invariant"]),
        (
            "ablation",
            "external",
            ["supervised", "no_adversary", "no_invariant_risk", "practice_invariant"],
        ),
    ):
        rows = list(csv.DictReader((paper / "tables" / f"{name}.csv").read_text().splitlines()))
        assert [(row["method"], float(row["ece"])) for row in rows] == [
            (m, scores[m][split]["ece"]["value"]) for m in methods
        ]
        assert (
            f"& {scores['supervised'][split]['auroc']['value']:.3f} &"
            in (paper / "tables" / f"{name}.tex").read_text()
        )
    latex = (paper / "tables" / "table3.tex").read_text()
    assert latex.isascii()
    assert latex.count("%") == latex.count("\\%") > 0


@pytest.mark.xdist_group("paper")
def test_what_leaves_the_hospital_holds_no_id_rare_category_or_small_count(paper):
    for file in (paper / "report.html", paper / "results.json", *(paper / "model").iterdir()):
        assert not re.search(rb"P000\d{3}|S000\d{4}|rare-pathway", file.read_bytes()), file
    cohort = json.loads((paper / "results.json").read_text())["cohort"]
    (step,) = (step for step in cohort["flow"] if "usual" in step["reason"])
    assert step["excluded"] is None
    assert cohort["candidates"] % 10 == step["remaining"] % 10 == 0
