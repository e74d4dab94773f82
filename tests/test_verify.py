"""`topdown verify` and the regression probes, on copies of the record."""

import resource
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import COMMAND, downgrade_to_format_1, replace_in_file, run_python

from topdown.cli import main
from topdown.feedback.rules import Homeostatic
from topdown.guidance import training as guidance_training
from topdown.pipeline import reproduction
from topdown.pipeline.claim_checks import compare_claims
from topdown.pipeline.contents import RunContents
from topdown.pipeline.regression import check_probes
from topdown.pipeline.workflow import select_jobs
from topdown.record.digests import compute_file_digest
from topdown.record.manifest import Manifest, get_manifest_path
from topdown.record.notebooks import compute_code_digests, read_code_cells
from topdown.record.project import get_project_root, init_project
from topdown.record.results import Check, Result
from topdown.subgoals.models import EvaluatorOutput
from topdown.synthesis.gates import LearnedGate

RUN = Path("run")
STAGE = "subgoals/01_original"
MANIFEST = f"results/{STAGE}/stage.json"
FIGURE = "subgoals/fig01_evaluator"
CLAIMS = "results/subgoals/claims.csv"


def edit_manifest(name, edit):
    """Apply `edit` to the stage's manifest, and store it with a valid checksum."""
    manifest = Manifest.read(RUN, name)
    edit(manifest)
    get_manifest_path(RUN, name).write_text(manifest.serialize())


@pytest.fixture
def verify(tmp_path, monkeypatch, capsys):
    """Copy the record's subgoal study into a new project, as if the current code had made it.

    The value runs the command without spot checks, and returns its status and its output.
    """
    for subdirectory in ("results/subgoals", "figures/subgoals"):
        shutil.copytree(get_project_root() / subdirectory, tmp_path / RUN / subdirectory)
    init_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reproduction, "load_spot_checks", dict)
    for job in select_jobs(["subgoals"]):
        manifest = Manifest.read(RUN, job.name)
        cells = read_code_cells(job.notebook_path)
        manifest.code = compute_code_digests(cells, manifest.parameters, job.is_figure)
        get_manifest_path(RUN, job.name).write_text(manifest.serialize())

    def run_command(*options):
        status = main(["verify", "--out", str(RUN), *options])
        return status, capsys.readouterr().out

    return run_command


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def find_failed_paths(output):
    lines = [line for line in output.splitlines() if line.startswith("FAILED ")]
    return {line.partition(":")[0].removeprefix(f"FAILED {RUN}/") for line in lines}


def test_record_verifies(monkeypatch, capsys):
    # This spot check takes a minute at full scale. test_notebooks.py runs it at quick scale.
    monkeypatch.setattr("topdown.pipeline.spot_checks.feedback.SPOT_CHECKS", {})
    assert main(["verify"]) == 0
    output = capsys.readouterr().out
    assert "spot checks hold" in output
    assert all(f"results/{study}/claims.csv" in output for study in ("feedback", "synthesis"))


def test_digest_check_of_the_record_is_fast_and_imports_no_torch():
    start_time = get_child_cpu_seconds()
    process = run_python("-X", "importtime", *COMMAND[1:], "verify", "--digests-only")
    assert get_child_cpu_seconds() - start_time < 5
    assert process.returncode == 0
    assert f"of {len(select_jobs())} stages" in process.stdout
    assert " torch" not in process.stdout


def test_each_changed_or_deleted_file_is_named_without_the_slow_checks(verify, monkeypatch):
    monkeypatch.setattr(reproduction, "select_jobs", None)  # the slow checks would raise
    paths = [
        MANIFEST,
        CLAIMS,
        f"results/{STAGE}/runs.csv",
        f"results/{STAGE}.ipynb",
        f"results/{FIGURE}/stage.json",
        f"figures/{FIGURE}.pdf",
        "figures/subgoals/fig04_descent.gif",
        "results/subgoals/planners/fixed.safetensors",
    ]
    for path in paths:
        original = (RUN / path).read_bytes()
        (RUN / path).write_bytes(original + b" ")
        status, output = verify()
        assert (status, find_failed_paths(output)) == (1, {path})
        (RUN / path).unlink()
        status, output = verify()
        assert status == 1
        assert f"{path}: missing" in output
        (RUN / path).write_bytes(original)


def test_corrupt_manifest_is_a_named_failure(verify):
    original = (RUN / MANIFEST).read_bytes()
    for content in [
        b"",
        b"\xff\xfe",
        b"[]",
        b"[" * 1_000_000,
        b'{"format": 1, "tables": []}',
        b'{"format": 99}',
        original.replace(b'"format": 2', b'"format": 1'),
        original.replace(b'"seed": 5', b'"seed": 6'),  # in the decision
    ]:
        (RUN / MANIFEST).write_bytes(content)
        status, output = verify()
        assert (status, find_failed_paths(output)) == (1, {MANIFEST})


def test_unlisted_file_fails_unless_it_is_hidden(verify):
    (RUN / "results/subgoals/.ipynb_checkpoints").mkdir()
    (RUN / "results/subgoals/.ipynb_checkpoints/copy.ipynb").touch()
    (RUN / "figures/.DS_Store").touch()
    assert verify("--digests-only")[0] == 0
    paths = {f"results/{STAGE}/extra.csv", "figures/subgoals/fig99_extra.png"}
    for path in paths:
        (RUN / path).touch()
    status, output = verify("--digests-only")
    assert (status, find_failed_paths(output)) == (1, paths)


def test_changed_parameter_and_changed_upstream_result_fail(verify):
    replace_in_file(Path("params/subgoals/06_claims.yaml"), "max_detour: 1.15", "max_detour: 1.2")
    edit_manifest("subgoals/04_mazes", lambda manifest: manifest.decision.update(extra=1))
    status, output = verify()
    assert status == 1
    assert "06_claims/stage.json: has other values of max_detour" in output
    assert "fig07_maze_episodes/stage.json: computed from another result" in output


def test_stage_that_is_missing_from_the_record_fails(verify, capsys):
    shutil.move(RUN / "results", "results")
    shutil.move(RUN / "figures", "figures")
    for path in Manifest.read(Path(), FIGURE).outputs:
        Path(path).unlink()
    shutil.rmtree(f"results/{FIGURE}")
    assert main(["verify"]) == 1
    output = capsys.readouterr().out
    assert f"{FIGURE}/stage.json: missing" in output
    assert "benchmarks/stage.json: missing" in output
    assert STAGE not in output


def test_edited_claim_fails_even_with_a_matching_digest(verify):
    claims = pd.read_csv(RUN / CLAIMS)
    claims.loc[0, "verdict"] = "edited"
    claims.to_csv(RUN / CLAIMS, index=False)
    digests = {CLAIMS: compute_file_digest(RUN / CLAIMS)}
    edit_manifest("subgoals/06_claims", lambda manifest: manifest.outputs.update(digests))
    status, output = verify()
    assert (status, find_failed_paths(output)) == (1, {CLAIMS})
    assert "verdict is 'edited'" in output


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("Criterion.at_least(", "Criterion.at_most(", "verdict is"),
        ("stage = Stage(", "stage = int('seven') and Stage(", "'seven'"),
    ],
)
def test_edited_verdict_rule_or_broken_claims_notebook_fails(verify, old, new, expected_message):
    replace_in_file(Path("notebooks/subgoals/06_claims.ipynb"), old, new)
    status, output = verify()
    assert (status, find_failed_paths(output)) == (1, {CLAIMS})
    assert expected_message in output


def test_claims_may_differ_only_in_the_last_decimal():
    stored = pd.DataFrame({"claim": ["a", "b"], "value": [0.5, float("nan")]})
    assert not any(compare_claims(stored, stored.assign(value=stored.value + 1e-4)))
    assert len(list(compare_claims(stored, stored.assign(value=[0.5002, 1])))) == 2
    assert len(list(compare_claims(stored, stored.assign(claim=["a", "c"])))) == 2


def test_outdated_stages_are_named_and_fail_only_when_strict(verify):
    status, output = verify("--strict")
    assert (status, output.splitlines()[-1]) == (0, "0 failures; 0 outdated stages.")
    replace_in_file(Path(f"notebooks/{FIGURE}.ipynb"), "stage = Stage(", "other = stage = Stage(")
    edit_manifest(STAGE, lambda manifest: manifest.code.versions.update(torch="1.0"))
    dependencies = {"topdown.subgoals.mazes": "other"}
    edit_manifest(
        "subgoals/04_mazes", lambda manifest: manifest.code.dependencies.update(dependencies)
    )
    status, output = verify()
    assert (status, output.splitlines()[-1]) == (0, "0 failures; 3 outdated stages.")
    assert f"Outdated: other notebook code\n  {FIGURE}\n" in output
    assert "another version of topdown.subgoals.mazes\n  subgoals/04_mazes\n" in output
    assert "Outdated: torch 1.0, not" in output
    assert verify("--strict")[0] == 1


def test_spot_check_that_differs_or_raises_is_a_named_failure(verify, monkeypatch):
    def check_stage(result):
        yield Check("equal", 1.0, 1.05, 0.1)
        yield Check("undefined", 1.0, float("nan"), 0.1)
        raise KeyError("column")

    monkeypatch.setattr(reproduction, "load_spot_checks", lambda: {STAGE: check_stage})
    status, output = verify()
    assert (status, find_failed_paths(output)) == (1, {MANIFEST})
    assert "1 of 2 spot checks hold" in output
    assert output.splitlines()[-1].startswith("2 failures")


def test_run_of_format_1_is_named_and_its_tables_are_checked(verify):
    downgrade_to_format_1(RUN)
    # Format 1 had no files of per-mission columns, of captions or of models.
    contents = RunContents.scan(RUN)
    for path in set(contents.find_unlisted_files()) - set(contents.find_format_1_files()):
        assert path.endswith((".missions.parquet", ".txt")) or "/models/" in path
        (RUN / path).unlink()
    status, output = verify()
    assert status == 0
    assert "These stages have format 1" in output
    assert output.splitlines()[-1] == "0 failures; 6 outdated stages."
    (RUN / "results" / STAGE / "runs.csv").write_text("changed")
    status, output = verify()
    assert (status, find_failed_paths(output)) == (1, {f"results/{STAGE}/runs.csv"})


def test_directory_without_results_is_bad_input(tmp_path, capsys):
    assert main(["verify", "--out", str(tmp_path)]) == 2
    assert "holds no results" in capsys.readouterr().err


def test_probes_identify_each_changed_rule(fresh_cache, monkeypatch):
    def compute_wrong_nll(self, temperature=1):
        return self.failure_logit.sigmoid()

    monkeypatch.setattr(Homeostatic, "strength", 0.0033)
    monkeypatch.setattr(guidance_training, "anchor_listener", lambda model: None)
    monkeypatch.setattr(EvaluatorOutput, "compute_nll", compute_wrong_nll)
    monkeypatch.setattr(LearnedGate, "priced", False)
    checks = check_probes(Result(get_project_root(), "probes"))
    failed_names = " ".join(
        check.name for check in checks if not reproduction.is_within_tolerance(check)
    )
    assert all(rule in failed_names for rule in ("homeostatic", "anchored", "likelihood", "paper"))
    assert not any(rule in failed_names for rule in ("sdil", "gumbel", "squared"))
