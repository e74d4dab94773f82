"""A notebook's interface to the record: its parameters, its inputs and its outputs."""

import ast
import html
import json
import os
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import HTML, Image, Markdown, display
from matplotlib.figure import Figure
from pydantic import BeforeValidator

from topdown.record.claims import CLAIM_COLUMNS
from topdown.record.digests import compute_file_digest
from topdown.record.errors import InputError
from topdown.record.files import Checkpoint
from topdown.record.jobs import Job, find_job
from topdown.record.manifest import Manifest, ModelEntry
from topdown.record.models import Models
from topdown.record.notebook_interface import qualify_stage_name
from topdown.record.notebooks import PARAMETERS_HEADER, compute_code_digests
from topdown.record.parallel import get_peak_megabytes
from topdown.record.parameters import Parameters, PositiveInt, check_device
from topdown.record.project import format_path, get_project_root, is_record
from topdown.record.provenance import get_provenance
from topdown.record.results import Result, guard_record
from topdown.record.staging import RUNNER_VARIABLE, StagingArea
from topdown.record.style import apply_theme
from topdown.record.tables import write_csv, write_table
from topdown.record.upstream import UpstreamStages

Directory = Annotated[Path, BeforeValidator(str)]  # papermill parses `-p out 2027` as a number
FIGURE_METADATA: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}
FIGURE_DPI = 130
FIGURE_MARGIN_INCHES = 0.1


class OutputOptions(Parameters):
    """The parameters that every notebook takes. No result depends on them."""

    out: Directory | None = None
    """The directory that receives results/ and figures/. None is runs/notebooks."""
    upstream: dict[str, Directory] | Directory | None = None
    """The directory with the earlier stages, or a mapping from each stage to its directory."""
    cores: PositiveInt | None = None
    """The number of worker processes. None is all cores."""


def display_markdown(text: str) -> None:
    """Display a sentence that was generated from the data."""
    display(Markdown(text))


def _find_assigned_names(namespace: Mapping[str, Any]) -> set[str]:
    """Return the names in the last parameters cell: papermill only warns about unknown ones."""
    cells = [cell for cell in namespace.get("In", []) if cell.startswith(PARAMETERS_HEADER)]
    if not cells:
        return set()
    return {
        node.id
        for node in ast.walk(ast.parse(cells[-1]))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }


class Stage:
    """Validates a notebook's parameters, which it reads from `namespace`, the `globals()`.

    The `save` methods write to a staging directory. Nothing changes in the output directory until
    `publish`, the notebook's last statement.

    A notebook that serves several jobs has a parameter in its name, as in "guidance/{figure}".
    A user's notebook in `notebooks/<study>/` takes the parameters of its parameters cell.
    `schema` is for any other notebook that is in no study's job table.
    """

    def __init__(
        self, name: str, namespace: Mapping[str, Any], schema: type[Parameters] | None = None
    ) -> None:
        self.name = name = name.format_map(namespace)
        self.study = name.rpartition("/")[0]
        self._job = Job(name, schema) if schema else find_job(name)
        self._namespace = namespace
        option_names = OutputOptions.model_fields.keys()
        parameter_names = {*self._job.schema.model_fields, *_find_assigned_names(namespace)}
        options = OutputOptions.validate_values(
            {key: namespace[key] for key in option_names if key in namespace}, name
        )
        self.parameters: Any = self._job.schema.validate_values(
            {
                key: namespace[key]
                for key in sorted(parameter_names - option_names)
                if key in namespace
            },
            name,
        )
        self.cores = options.cores
        output_directory = options.out or get_project_root() / "runs" / "notebooks"
        upstream = options.upstream or output_directory
        if is_record(output_directory):
            self._guard_record(output_directory, upstream)
        falls_back_to_record = not (options.out or options.upstream)
        self._upstream = UpstreamStages(upstream, output_directory, falls_back_to_record)
        self._check_parameters()
        self._staging = StagingArea(output_directory, name, os.environ.get(RUNNER_VARIABLE))
        self._manifest = Manifest(
            parameters=self.parameters.to_dict(),
            decision={},
            upstream={},
            provenance=get_provenance(),
            code=None,
            tables={},
            models={},
            outputs={},
        )
        self._output_paths: set[str] = set()
        self._start_time = perf_counter()
        apply_theme()

    def _guard_record(self, output_directory: Path, upstream: dict[str, Path] | Path) -> None:
        refusal = "so the results may not replace the committed record: choose another `out`."
        if self.parameters != self._job.load_parameters("full"):
            raise InputError(f"These parameters differ from params/{self.name}.yaml, {refusal}")
        if isinstance(upstream, dict) or upstream.resolve() != output_directory.resolve():
            raise InputError(f"`upstream` is another directory, {refusal}")
        guard_record(output_directory, self.name, self.parameters.to_dict())

    def _check_parameters(self) -> None:
        """Check the parameters against the earlier stages' and against this machine."""
        ancestors = [
            result for name in self._job.needs for result in self._upstream.find_ancestry(name)
        ]
        self.parameters.check_against_upstream(
            {result.name: result.parameters for result in ancestors}
        )
        check_device(getattr(self.parameters, "device", "cpu"))

    def _check_is_declared(self, name: str, declared_names: tuple[str, ...], method: str) -> None:
        """A command orders a user's stage only after the stages that its source names."""
        if name not in declared_names and RUNNER_VARIABLE in os.environ:
            raise InputError(
                f'Call `stage.{method}("{name}")` in the notebook of {self.name} itself, so that '
                "the command finds this dependency."
            )

    def read(self, stage: str) -> Result:
        """Return an earlier stage, unless it is corrupt or outdated.

        `stage` is a stage of this study, or `<study>/<stage>`.
        """
        name = qualify_stage_name(stage, self.study)
        if self._job.is_own:
            self._check_is_declared(name, self._job.needs, "read")
        result = self._upstream.read(name)
        self._manifest.upstream[result.name] = result.manifest.identity
        if self._upstream.falls_back_to_record:
            print(f"Reading {format_path(result.directory)}")
        return result

    def load_models(self, *stages: str) -> Models:
        """Return the models that earlier stages trained. Stop at once if any is missing."""
        results = [self.read(stage) for stage in stages]
        for result in results:
            if self._job.is_own:
                self._check_is_declared(result.name, self._job.needs_models, "load_models")
            elif result.name not in self._job.needs_models:
                raise InputError(f"Add {result.name} to `needs_models` of the job {self.name}.")
            if not result.has_models():
                raise self._upstream.make_missing_models_error(result)
        return Models.merge(result.models for result in results)

    def get_output_path(self, relative_path: str) -> Path:
        """Return where to write the file that is published as `relative_path` in `out`."""
        self._output_paths.add(relative_path)
        return self._staging.get_path(relative_path)

    def save(self, decision: Mapping[str, Any], **tables: pd.DataFrame) -> None:
        """Save the tables, and the `decision` that later stages read."""
        decision_text = json.dumps(decision, default=lambda scalar: scalar.item())
        self._manifest.decision = json.loads(decision_text)
        directory = self._staging.get_path(f"results/{self.name}")
        for table_name, table in tables.items():
            paths = write_table(table, directory, table_name)
            relative_paths = [f"results/{self.name}/{path.name}" for path in paths]
            self._manifest.tables[table_name] = relative_paths
            self._output_paths.update(relative_paths)

    def save_models(self, models: Models, in_record: bool) -> None:
        """Pass `models` on to later stages.

        With `in_record`, their files are copied beside the tables, so that they exist on any
        machine. Otherwise the manifest holds their digests, and the cache holds the files.
        """
        for key, file in models.files.items():
            filename = f"{key}.safetensors" if in_record else None
            if filename:
                file.read().write(self.get_output_path(f"results/{self.name}/models/{filename}"))
            self._manifest.models[key] = ModelEntry(digest=file.digest, file=filename)

    def _get_study_path(self, filename: str) -> Path:
        """A user's stage writes to its own directory, so that it replaces no other's file."""
        directory = self.name if self._job.is_own else self.study
        return self.get_output_path(Path("results", directory, filename).as_posix())

    def save_table(self, filename: str, table: pd.DataFrame) -> None:
        """Save a CSV file that has a documented path, beside the executed notebooks."""
        write_csv(table, self._get_study_path(filename))

    def save_claims(self, claims: pd.DataFrame) -> None:
        self.save_table("claims.csv", claims[list(CLAIM_COLUMNS)].round(4))

    def save_agent(self, name: str, checkpoint: Checkpoint, directory: str = "agents") -> Path:
        """Save a model for `load_agent` or `Planner`. The path is valid until `publish`."""
        path = self._get_study_path(f"{directory}/{name}.safetensors")
        metadata = checkpoint.metadata | {"provenance": self._manifest.provenance}
        Checkpoint(checkpoint.arrays, metadata).write(path)
        return path

    def save_figure(self, figure: Figure, caption: str) -> None:
        """Save `figures/<name>.png` and `.pdf`, and beside them the caption as `.txt`."""
        caption_path = self.get_output_path(f"figures/{self.name}.txt")
        caption_path.write_text(f"{caption}\n", encoding="utf-8")
        # Layout takes most of the time, so it is computed once for both files and the notebook.
        figure.set_dpi(FIGURE_DPI)
        figure.draw_without_rendering()
        figure.set_layout_engine(None)
        bounds = figure.get_tightbbox().padded(FIGURE_MARGIN_INCHES)
        paths = {}
        for extension, metadata in FIGURE_METADATA.items():
            paths[extension] = self.get_output_path(f"figures/{self.name}.{extension}")
            figure.savefig(paths[extension], dpi=FIGURE_DPI, bbox_inches=bounds, metadata=metadata)
        # Jupyter closes a figure when it displays it, so an open one has not been displayed.
        if figure.canvas.manager and plt.fignum_exists(figure.number):
            plt.close(figure)
            display(Image(paths["png"].read_bytes()))
        display(HTML(f"<p>{html.escape(caption)}</p>"))

    def publish(self) -> None:
        """Replace the previous result of this stage by everything that was saved."""
        manifest = self._manifest
        executed_cells = self._namespace.get("In", [])
        manifest.code = compute_code_digests(
            executed_cells, manifest.parameters, self._job.is_figure
        )
        manifest.provenance["seconds"] = round(perf_counter() - self._start_time, 1)
        manifest.provenance["peak_megabytes"] = round(get_peak_megabytes())
        for relative_path in sorted(self._output_paths):
            path = self._staging.directory / relative_path
            if not path.exists():
                raise InputError(f"{relative_path} was not saved: run the notebook from its start.")
            manifest.outputs[relative_path] = compute_file_digest(path)
        self._staging.write_manifest(manifest)
        if RUNNER_VARIABLE not in os.environ:
            self._staging.publish()
