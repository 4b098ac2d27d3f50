import re
import runpy

from tests.support.torch import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_table_of_generations_is_the_catalogs(catalog):
    page = (ROOT / "docs/builds.md").read_text("utf-8")

    assert "| Volta (7.0) |" in page
    assert runpy.run_path(str(ROOT / "docs/generations.py"))["updated"](page, catalog) == page


def test_every_link_between_pages_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"


def test_the_benchmark_behind_the_speed_page_still_imports():
    assert callable(runpy.run_path(str(ROOT / "benchmarks/speed.py"))["main"])
