"""`simkit list`: print the name and question of each built-in study."""

from simkit.cli.options import Json
from simkit.cli.output import print_json


def command(json: Json = False) -> None:
    """List the built-in studies."""
    from rich.console import Console
    from rich.table import Table

    from simkit.study.discovery import read_study_questions

    questions = read_study_questions()
    if json:
        print_json([{"name": name, "question": question} for name, question in questions.items()])
        return
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for row in questions.items():
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False).print(table)
