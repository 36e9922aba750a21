"""`vocsense edge doctor`."""

import click

from vocsense_edge.folder import BoxFolder, folder_option

_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


@click.command()
@folder_option
def doctor(folder: BoxFolder) -> None:
    """Check the box, and say how to mend what is wrong.

    It checks the config, permissions, disk, clock, buses, serial console, devices, certificate, broker and
    models, and changes none of the box's files. The status is 1 if a check fails.
    """
    import logging

    from vocsense_edge.doctor.checks import run_checks

    logging.getLogger().addHandler(logging.NullHandler())  # the findings say what the log would
    failures = 0
    for finding in run_checks(folder):
        verdict = click.style(f"{finding.verdict:<4}", fg=_COLOURS[finding.verdict])
        click.echo(f"{verdict}  {finding.subject:<12} {finding.text}")
        if finding.remedy:
            click.echo(f"{'':19}{finding.remedy}")
        failures += finding.verdict == "FAIL"
    if failures:
        raise click.ClickException(f"{failures} {'check' if failures == 1 else 'checks'} failed.")
