"""The `traindeck` command. A command imports what it needs only when it runs, so that all of them start quickly."""

import os
import sys

from cyclopts import App, CycloptsError, Group, Parameter

from traindeck.cli import browse, cache, evaluate, manage, marks, output, predict, train
from traindeck.core.errors import UserError, describe_error
from traindeck.core.version import VERSION


def build_app() -> App:
    app = App(
        name="traindeck",
        help="Start a run, watch it in TensorBoard, and see what it gets wrong. With no command, opens the dashboard.",
        version=VERSION,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    app.default(browse.ui)
    groups = {
        "Look": browse.COMMANDS,
        "Train": train.COMMANDS,
        "Examine": evaluate.COMMANDS,
        "Correct": marks.COMMANDS,
        "Use": predict.COMMANDS,
        "Manage": (*manage.COMMANDS, cache.cache),
    }
    for group_index, (title, commands) in enumerate(groups.items()):
        group = Group(title, sort_key=group_index)
        for order, command in enumerate(commands):
            app.command(command, group=group, sort_key=order)
    return app


def run_command(argv: list[str]) -> int:
    """Run the command line `argv`, without the program's name, and return its exit code."""
    try:
        code = build_app()(argv, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError:
        return 2
    except BrokenPipeError:  # the reader, such as head, has closed its input
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        output.print_messages(f"Error: {describe_error(error)}")
        return 2
    except KeyboardInterrupt:
        return 130
    return int(code or 0)


def main() -> None:
    # A name in any script must not fail a command whose output goes to a file in a narrower encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(run_command(sys.argv[1:]))
