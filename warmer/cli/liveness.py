"""`warmer health --self`. It reads no schedule and asks no server, so it is quick and outlasts any outage."""

import typer

from warmer.cli.common import say


def judge_self(stuck_after: str) -> None:
    from warmer.config import format_duration, parse_duration
    from warmer.monitor import pulse

    try:
        limit = parse_duration(stuck_after)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--stuck-after") from error
    if limit < 2:
        raise typer.BadParameter("it must be 2s or more", param_hint="--stuck-after")
    signs = pulse.signs()
    if not signs:
        say(f"unhealthy: no beat or worker of this user runs here ({pulse.folder()} has no sign of one)")
        raise typer.Exit(1)
    worst = max(signs, key=lambda sign: sign.silent_for)
    if worst.silent_for > limit:
        silence = format_duration(round(worst.silent_for))
        say(f"unhealthy: {worst.role} {worst.pid} is stuck: no sign of its {worst.loop} for {silence}")
        raise typer.Exit(1)
    say("healthy: " + ", ".join(f"{sign.role} {sign.pid}" for sign in sorted(signs)))
