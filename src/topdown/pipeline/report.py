"""A run as a static site that works offline: one page per study and per stage."""

import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from topdown.pipeline.contents import RunContents, is_format_1_path, list_files
from topdown.pipeline.managed_directory import ManagedDirectory
from topdown.record.errors import InputError
from topdown.record.files import atomic_write
from topdown.record.project import format_path, is_record
from topdown.record.results import Result
from topdown.record.tables import find_mission_columns

GENERATOR_TAG = '<meta name="generator" content="topdown">'  # identifies a directory as a report
IMAGE_SUFFIXES = (".png", ".gif")
MAX_TABLE_ROWS = 100  # shown on the page of a stage without an executed notebook


def _render_math(latex: str, options: dict[str, Any]) -> str:
    return convert(latex, display="block" if options["display_mode"] else "inline")


def _create_template_environment() -> Environment:
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    markdown.use(dollarmath_plugin, renderer=_render_math, double_inline=True, allow_space=False)
    formatter = HtmlFormatter(cssclass="code")
    environment = Environment(loader=PackageLoader("topdown.pipeline", "pages"), autoescape=True)
    environment.filters["markdown"] = lambda text: Markup(markdown.render(text))
    environment.filters["python"] = lambda code: Markup(highlight(code, PythonLexer(), formatter))
    environment.filters["table"] = _format_table
    environment.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    environment.globals["generator_tag"] = Markup(GENERATOR_TAG)
    environment.globals["code_styles"] = formatter.get_style_defs(".code")
    return environment


def _find_title(cells: list[dict[str, Any]]) -> str | None:
    """Return the first top-level heading."""
    for cell in cells:
        if cell["cell_type"] == "markdown":
            for line in cell["source"]:
                if line.startswith("# "):
                    return line.removeprefix("# ").strip()
    return None


def _read_notebook(path: Path) -> dict[str, Any]:
    try:
        cells = json.loads(path.read_bytes())["cells"]
        return {"name": path.stem, "title": _find_title(cells) or path.stem, "cells": cells}
    except ValueError, KeyError, TypeError:
        raise InputError(f"{format_path(path)} is damaged: run it again.") from None


def _read_run(run_directory: Path) -> tuple[list[Result], list[PurePosixPath]]:
    """Return the run's stages and the relative path of each of their files, after checking them."""
    contents = RunContents.scan(run_directory)
    paths = contents.find_format_1_files()
    names = [*contents.manifests, *contents.manifest_errors]
    results = [Result(run_directory, name) for name in names]  # raises for a corrupt manifest
    for result in results:
        result.check_integrity()
        paths += result.manifest.outputs
    return results, sorted(map(PurePosixPath, paths))


def _format_table(table: pd.DataFrame) -> Markup:
    scalars = table.drop(columns=find_mission_columns(table)).head(MAX_TABLE_ROWS)
    return Markup(scalars.to_html(index=False, na_rep="", float_format="{:.4g}".format))


class _SiteWriter:
    def __init__(
        self,
        run_directory: Path,
        results: list[Result],
        output_files: list[PurePosixPath],
        site_directory: Path,
    ) -> None:
        self.results = results
        self.run_directory = run_directory
        self.output_files = output_files
        self.site_directory = site_directory
        self.environment = _create_template_environment()
        patterns = ("results/*/*.ipynb", "results/*/claims.csv", "figures/*/*")
        studies = {path.parts[1] for path in output_files if any(map(path.full_match, patterns))}
        studies |= {result.name.partition("/")[0] for result in results if "/" in result.name}
        self.claims_by_study = {study: self.read_study_claims(study) for study in sorted(studies)}

    def find_files(self, directory: str, *suffixes: str) -> list[Path]:
        return [
            self.run_directory / path
            for path in self.output_files
            if path.parent == PurePosixPath(directory) and path.suffix in suffixes
        ]

    def read_table(self, relative_path: str) -> pd.DataFrame | None:
        """Return the table with every value as text, or None if no stage wrote it."""
        if PurePosixPath(relative_path) not in self.output_files:
            return None
        return pd.read_csv(self.run_directory / relative_path, dtype=str, keep_default_na=False)

    def read_claims(self, paths: Iterable[str]) -> pd.DataFrame | None:
        """Join the files among `paths` that `save_claims` wrote."""
        table_paths = {
            path
            for result in self.results
            for files in result.manifest.tables.values()
            for path in files
        }
        tables = [
            table
            for path in paths
            if path.endswith("/claims.csv") and path not in table_paths
            if (table := self.read_table(path)) is not None
        ]
        return pd.concat(tables, ignore_index=True) if tables else None

    def read_study_claims(self, study: str) -> pd.DataFrame | None:
        """Return the study's claims, followed by those of the user's stages in it."""
        paths = [path for path in self.output_files if path.is_relative_to(f"results/{study}")]
        return self.read_claims(map(str, sorted(paths, key=lambda path: len(path.parts))))

    def write_page(self, relative_path: Path, template_name: str, **values: Any) -> None:
        root_url = "../" * len(relative_path.parent.parts)
        template = self.environment.get_template(template_name)
        html = template.render(root_url=root_url, claims_by_study=self.claims_by_study, **values)
        with atomic_write(self.site_directory / relative_path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")

    def write_stage_page(self, result: Result) -> None:
        """Show what the manifest lists, in place of an executed notebook."""
        figure_directory = f"figures/{result.name.rpartition('/')[0]}"
        figures = [
            path
            for path in self.find_files(figure_directory, *IMAGE_SUFFIXES)
            if "/" in result.name
            and path.relative_to(self.run_directory).as_posix() in result.manifest.outputs
        ]
        self.write_page(
            Path(f"{result.name}.html"),
            "stage.html",
            title=result.name,
            result=result,
            tables={name: result[name] for name in result.manifest.tables},
            max_rows=MAX_TABLE_ROWS,
            figures=figures,
            claims=self.read_claims(result.manifest.outputs),
            notebooks=[],
        )

    def write_notebook_pages(self, subdirectory: str) -> list[dict[str, Any]]:
        """Write a page for each stage in `results/<subdirectory>`. Return names and titles."""
        paths = self.find_files(f"results/{subdirectory}", ".ipynb")
        notebooks = [_read_notebook(path) for path in paths]
        for notebook in notebooks:
            page_path = Path(subdirectory, f"{notebook['name']}.html")
            self.write_page(page_path, "notebook.html", **notebook)
        executed_names = {notebook["name"] for notebook in notebooks}
        for result in self.results:
            study, _, name = result.name.rpartition("/")
            if study == subdirectory and name not in executed_names:
                self.write_stage_page(result)
                notebooks.append({"name": name, "title": name})
        return sorted(notebooks, key=lambda notebook: notebook["name"])

    def write_study_pages(self, study: str) -> None:
        (self.site_directory / study).mkdir()
        images = self.find_files(f"figures/{study}", *IMAGE_SUFFIXES)
        for image in images:
            shutil.copyfile(image, self.site_directory / study / image.name)
        self.write_page(
            Path(study, "index.html"),
            "study.html",
            title=study.capitalize(),
            notebooks=self.write_notebook_pages(study),
            figures=images,
            captions={
                path.stem: path.read_text(encoding="utf-8")
                for path in self.find_files(f"figures/{study}", ".txt")
            },
            claims=self.claims_by_study[study],
        )

    def write_site(self) -> None:
        for study in self.claims_by_study:
            self.write_study_pages(study)
        self.write_page(
            Path("index.html"),
            "index.html",
            title="topdown",
            notebooks=self.write_notebook_pages(""),
            speeds=self.read_table("results/benchmarks.csv"),
        )


def _is_report_page(path: Path) -> bool:
    return path.suffix == ".html" and path.is_file() and GENERATOR_TAG.encode() in path.read_bytes()


def _find_legacy_files(site_directory: Path) -> Iterator[str]:
    """Yield the pages and figures of a report without an inventory.

    Such a report may have figures of an earlier one, which no page shows any more.
    """
    for relative_path in list_files(site_directory):
        path = site_directory / relative_path
        is_figure = path.suffix in IMAGE_SUFFIXES and is_format_1_path(f"figures/{relative_path}")
        if is_figure or _is_report_page(path):
            yield relative_path


def _can_hold_report(site: ManagedDirectory) -> bool:
    """Return whether the directory is absent, empty, or holds an earlier report."""
    if is_record(site.path):
        return False
    is_empty = not list_files(site.path)
    return is_empty or site.has_inventory() or _is_report_page(site.path / "index.html")


def build_report(run_directory: Path, site_directory: Path) -> Path:
    """Replace the site, and return the path of its index page."""
    results, output_files = _read_run(run_directory)
    if not results and not output_files:
        raise InputError(
            f"{format_path(run_directory)} holds no results: name a run's directory, such as "
            "runs/quick."
        )
    site = ManagedDirectory(site_directory, "report")
    if not _can_hold_report(site):
        raise InputError(f"{site_directory} holds files other than a report: choose another --out.")
    with site.lock(), site.replace_output(_find_legacy_files(site_directory)) as staging_directory:
        _SiteWriter(run_directory, results, output_files, staging_directory).write_site()
    return site_directory / "index.html"
