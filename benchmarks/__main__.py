"""Run the named benchmark modules, or all of them, and print Markdown tables."""

import pkgutil
from importlib import import_module

import click
from threadpoolctl import threadpool_limits

import benchmarks
from benchmarks.harness import HEADER

MODULES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(MODULES), metavar="[NAME]...")
@click.option("--final", is_flag=True, help="field: use the seeds and grids that are kept back from tuning.")
@click.option("--setting", multiple=True, metavar="WORD", help="field: only the settings with this in their names.")
@click.option("--monitor", multiple=True, metavar="NAME", help="field: only this monitor.")
def main(names: tuple[str, ...], final: bool, setting: tuple[str, ...], monitor: tuple[str, ...]) -> None:
    """Measure gridsentry and its peers. NAME is `field`, or a module of this folder that has `rows()`."""
    chosen = list(names or MODULES)
    if modules := [import_module(f"benchmarks.{name}") for name in chosen if name != "field"]:
        print(HEADER)
    # CPU time counts idle BLAS threads, which would make both sides look slower than they are.
    with threadpool_limits(1):
        for module in modules:
            for row in getattr(module, "rows", tuple)():
                print(row.markdown(), flush=True)
    if "field" in chosen:
        print()
        for line in import_module("benchmarks.field.table").lines(final, setting, monitor):
            print(line, flush=True)


if __name__ == "__main__":
    main()
