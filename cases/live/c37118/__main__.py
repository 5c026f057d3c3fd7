"""`python -m gridsentry.cases.live.c37118` serves simulated PMUs until it is interrupted."""

import time
from contextlib import suppress

import click

from gridsentry.base.errors import InputError
from gridsentry.cases.live.c37118.client import USUAL_PORT
from gridsentry.cases.live.c37118.simulator import SimulatedPmu

_SAG_SECONDS = 2


@click.command(context_settings={"show_default": True})
@click.option("--pmus", default=3, help="PMUs in the stream.")
@click.option("--rate", default=50, help="Frames a second.")
@click.option("--port", default=USUAL_PORT, type=click.IntRange(0, 0xFFFF), help="0 takes any free port.")
@click.option("--sag-every", default=30, type=click.IntRange(_SAG_SECONDS + 1), help="Seconds between sags.")
@click.option("--seconds", default=3600, type=click.IntRange(1, 10**9), help="Stop after this long.")
def main(pmus: int, rate: int, port: int, sag_every: int, seconds: int) -> None:
    """Serve simulated PMUs to this computer alone. The last one's voltage sags now and then."""

    def sagging(frame: int) -> bool:
        return frame >= sag_every * rate and frame // rate % sag_every < _SAG_SECONDS

    try:
        with SimulatedPmu(pmus, rate, sagging=sagging, port=port) as server, suppress(KeyboardInterrupt):
            click.echo(f"Serving {server.url}. STATION {pmus} sags for {_SAG_SECONDS} s every {sag_every} s.")
            time.sleep(seconds)
    except InputError as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
