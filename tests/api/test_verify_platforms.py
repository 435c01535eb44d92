"""`verify` on other vector instructions, and on results of earlier releases."""

import json
import platform
from dataclasses import replace

import pytest

import bench
from bench.suite.schema import OptimizerSpec
from support import make_suite, run, run_cli, write_suite

CPU_SWITCHES = {
    "without AVX-512": ("X86_V4 AVX512_ICL AVX512_SPR", "Haswell"),
    "without AVX2": ("X86_V3 X86_V4 AVX512_ICL AVX512_SPR", "Nehalem"),
}
SPACE = {
    "learning_rate": {"low": 0.02, "high": 0.5, "log": True},
    "max_depth": {"low": 2, "high": 4},
    "reg_lambda": {"low": 0.0, "high": 5.0},
}


def define_suite(**keys):
    return make_suite(model={"lightgbm": {"space": SPACE}}, report={"explain": False}, **keys)


def move_to_other_system(results):
    manifest = results.manifest.model_copy(update={"platform": {"system": "Darwin arm64"}})
    return replace(results, manifest=manifest)


def swap_optimizer(results, use):
    """Return results whose sampler no longer proposes the stored trials."""
    changed = results.suite.model_copy(deep=True)
    changed.part[0].optimizer["mine"] = OptimizerSpec(use=use)
    return replace(results, suite=changed)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The switches are for x86.")
@pytest.mark.slow
def test_results_verify_with_narrower_vector_instructions(csv):
    config = define_suite(
        optimizers=["optuna", "hyperopt", "cmaes"],
        entries=["linear/default"],
        ensembles=["blend"],
        ensemble={"blend": {"use": "blend"}},
        budget={"trials": 14},
        protocol={"outer": {"holdout": 0.3}, "inner": {"holdout": 0.3}},
    )
    run_cli("run", write_suite(config), "--out", "out")
    for features, core_type in CPU_SWITCHES.values():
        switches = {"NPY_DISABLE_CPU_FEATURES": features, "OPENBLAS_CORETYPE": core_type}
        stdout = run_cli("verify", "out", "--workers", 1, **switches).stdout
        assert stdout.endswith(("are identical.\n", "are equal to rounding.\n"))
    assert "Changed environment: vector instructions" in stdout


@pytest.mark.slow
def test_verify_accepts_rounding_and_rejects_an_edited_score(csv):
    results = run(define_suite())
    assert bench.verify(results, workers=1).is_identical

    def shift_scores(offset):
        shifted = results.trials["fold_scores"].map(
            lambda text: json.dumps([score + offset for score in json.loads(text)])
        )
        runs = results.runs.assign(auc=results.runs["auc"] + offset)
        edited = replace(results, runs=runs, trials=results.trials.assign(fold_scores=shifted))
        return bench.verify(move_to_other_system(edited), workers=1)

    rounded, edited = shift_scores(1e-14), shift_scores(1e-4)
    assert (rounded.passed, rounded.is_identical, edited.passed) == (True, False, False)
    assert edited.largest_differences == pytest.approx({"fold_scores": 1e-4, "auc": 1e-4})


@pytest.mark.parametrize("use", ["race", "hyperband"])
@pytest.mark.slow
def test_recorded_trials_are_retrained_only_on_another_platform(csv, use):
    config = define_suite(
        optimizers=["mine"],
        optimizer={"mine": {"use": use}},
        budget={"trials": 10},
        protocol={"max_rounds": 100, "inner": {"folds": 3}},
    )
    results = swap_optimizer(run(config), "random")
    assert (results.trials["status"] == "dropped").any()
    assert not bench.verify(results, sample=1, workers=1).passed
    verification = bench.verify(move_to_other_system(results), workers=1)
    assert (verification.is_identical, verification.recorded_count) == (True, 2)


def test_manifest_has_the_system_and_the_source_hash(csv):
    manifest = run(define_suite(optimizers=["default"])).manifest
    assert manifest.platform["system"].startswith(platform.system())
    assert len(manifest.libraries["boostbench"].partition("+")[2]) == 12
