"""Refusing a flag that takes one value and is given twice. Typer would keep the last value and drop the others."""

from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and isinstance(flag, TyperOption) and not flag.multiple and not flag.is_flag:
                ctx.fail(f"{flag.opts[0]} takes one value, and was given {count} times. Give it once.")
        return super().parse_args(ctx, args)


def refuse_repeated_flags(app: typer.Typer) -> None:
    """Apply the check to every command that the application and its groups have so far."""
    for command in app.registered_commands:
        command.cls = _Command
    for group in app.registered_groups:
        assert group.typer_instance
        refuse_repeated_flags(group.typer_instance)
