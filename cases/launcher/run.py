"""`gridsentry run`."""

import click

from gridsentry.cases.launcher.options import Shared, shared_options


@click.command()
@click.argument("case", metavar="CASE|FILE.toml")
@click.option("--seed", type=int, help="Replace the scenario's seed.")
@shared_options
def run(case: str, seed: int | None, shared: Shared) -> None:
    """Run a bundled case or a scenario file, and score its monitors."""
    from gridsentry.cases.scenario.load import input_files, load_scenario

    scenario = load_scenario(case, shared.overrides | ({} if seed is None else {"seed": seed}))
    # The slower an import, the later it comes, so that a refusal does not wait for it.
    from gridsentry.cases.launcher.closing import Job, run_to_folder
    from gridsentry.cases.plugins import load_plugins

    def build() -> Job:
        plugins = load_plugins(shared.plugin_files)
        from gridsentry.cases.runner import Study

        return Study(scenario, plugins)

    run_to_folder(build, case, input_files(case, scenario), shared)
