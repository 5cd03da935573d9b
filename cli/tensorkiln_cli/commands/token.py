"""`tensorkiln token`. It works on the database, so it needs the service's settings and no token."""

from __future__ import annotations

from typing import Annotated

import typer

from tensorkiln.diagnostics.rendering import printable
from tensorkiln_cli.operating import DataOption, operating
from tensorkiln_cli.reporting import say
from tensorkiln_workers.deployment import open_database
from tensorkiln_workers.store import tokens

command = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@command.command()
def create(
    project: Annotated[str, typer.Argument(help="Jobs from before the first token belong to `default`.")],
    scope: Annotated[
        tokens.Scope, typer.Option(case_sensitive=False, help="Each includes those before it.")
    ] = tokens.Scope.SUBMIT,
    note: Annotated[str, typer.Option(help="What the token is for.")] = "",
    data: DataOption = None,
) -> None:
    """Make a token and print it. From the first on, the service needs one."""
    with operating(data=data) as settings, open_database(settings) as database:
        token, secret = tokens.create_token(database, project, scope, printable(note))
    print(secret)
    say(f"Made token {token.id}, with the scope '{scope}' in the project '{project}'. It is not shown again.")


@command.command("list")
def list_all(data: DataOption = None) -> None:
    """Show each token's id, project, scope, date and note."""
    with operating(data=data) as settings, open_database(settings) as database:
        for token in tokens.list_tokens(database):
            scope = "revoked" if token.revoked_at else token.scope
            print(f"{token.id}  {token.project:<16}  {scope:<7}  {token.created_at:%Y-%m-%d}  {token.note}".rstrip())


@command.command()
def revoke(token_id: Annotated[str, typer.Argument(metavar="ID")], data: DataOption = None) -> None:
    """End a token, at once."""
    with operating(data=data) as settings, open_database(settings) as database:
        tokens.revoke_token(database, token_id)
