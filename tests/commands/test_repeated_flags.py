"""No command drops a value that it was given."""

import pytest
import typer
from typer.core import TyperOption

from benchmarks.servers import UACE
from tests.support.servers import call
from uace.cli import add_operator_commands, app


def commands(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


add_operator_commands()
COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_with_one_value_refuses_a_second(name):
    command = COMMANDS[name]
    for flag in command.params:
        if isinstance(flag, TyperOption) and not flag.multiple and not flag.is_flag:
            with pytest.raises(Exception, match=f"^{flag.opts[0]} takes one value") as refusal:
                command.make_context(name, [flag.opts[0], "1", f"{flag.opts[0]}=2"])
            assert refusal.value.exit_code == 2


def test_a_tag_cannot_have_two_values(tmp_path):
    done = call([*UACE, "explain", "--tag=team=a", "--tag=team=b"], tmp_path, COLUMNS="200")
    assert (done.returncode, "'team' is given twice" in done.stderr) == (2, True)


def test_lists_and_switches_may_be_repeated_and_a_value_may_look_like_its_flag():
    arguments = ["--class=a", "--class", "b", "--wait", "--wait", "--name", "--name"]
    given = COMMANDS["submit"].make_context("submit", arguments).params
    assert (list(given["classes"]), given["name"]) == (["a", "b"], "--name")


@pytest.mark.parametrize("arguments", ["explain --name a --name b", "keys create ann --data-dir a --data-dir b"])
def test_the_command_exits_with_2_and_does_nothing(tmp_path, arguments):
    done = call([*UACE, *arguments.split()], tmp_path)
    assert (done.returncode, "takes one value" in done.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []
