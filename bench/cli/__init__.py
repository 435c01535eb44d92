"""The command line. Each command imports the heavy libraries only when it runs."""

import sys

import typer

from bench.cli import info, model, results, run
from bench.cli.options import ExitCode
from bench.errors import UserError
from bench.runtime.command import configure_output

app = typer.Typer(
    help="Reproducible benchmarks of gradient boosters and hyperparameter optimizers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run_suite)
app.command("inspect")(info.inspect_table)
app.command("record")(run.record_suite)
app.command("report")(results.render_reports)
app.command("verify")(results.verify_results)
app.command("compare")(results.compare_results)
app.command("merge")(results.merge_results)
app.command("export")(model.export_model)
app.command("predict")(model.predict_table)
app.command("list")(info.list_built_ins)
app.command("cache")(info.show_cache)


def run_command() -> int:
    """Run the command in `sys.argv`, and return its exit code. `UserError` prints no traceback."""
    configure_output()
    try:
        app(prog_name="boostbench")
    except UserError as error:
        if "--debug" in sys.argv:
            raise
        print(f"Error: {error}", file=sys.stderr)
        return ExitCode.BAD_INPUT
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    return 0
