"""What the commands that use a service share."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensorkiln.diagnostics import RejectionError
from tensorkiln.flags import Flags
from tensorkiln.flags.parsing import UsageError
from tensorkiln.targets.target import resolve_target
from tensorkiln_cli.client import Client, OnProgress, RefusedError, UnreachableError
from tensorkiln_cli.reporting import EXIT_FAULT, EXIT_UNREACHABLE, EXIT_USAGE, complain, warn

if TYPE_CHECKING:
    from tensorkiln.triage.cases import Case

ServerOption = Annotated[str, typer.Option(envvar="TENSORKILN_SERVER", metavar="URL", help="The service.")]
TokenOption = Annotated[
    str | None, typer.Option(envvar="TENSORKILN_TOKEN", help="Prefer the variable: others can see a command line.")
]
_TOO_LARGE = 413


@contextmanager
def connected(server: str, token: str | None, on_progress: OnProgress) -> Iterator[Client]:
    """Ends the command with the right status if the service refuses or is away."""
    try:
        with closing(Client(server, token, on_progress)) as client:
            yield client
    except RefusedError as error:
        complain(str(error))
        raise typer.Exit(EXIT_FAULT if error.status == _TOO_LARGE else EXIT_USAGE) from None
    except UnreachableError as error:
        complain(str(error))
        raise typer.Exit(EXIT_UNREACHABLE) from None


def host_fields(flags: Flags) -> dict[str, str]:
    """Tells the service that `host` means this machine."""
    try:
        host = resolve_target()
    except RejectionError as error:
        if flags.target_triple is None:
            raise UsageError(f"{error.message}; {error.help}") from None
        return {}
    return {"host_triple": host.triple, "host_cpu": host.cpu, "host_features": host.features}


def files_of(model: Path) -> dict[str, Path]:
    """The model and its external data. A fault in them is left for the service to explain."""
    root = model.parent
    if model.is_dir():
        from tensorkiln.frontends.sources import find_model

        try:
            root, model = model.absolute(), find_model(model, model.name).path
        except RejectionError as error:
            raise UsageError(f"{model}: {error.message}") from None
    files = [model, *_external_data(model, root)]
    return {path.relative_to(root).as_posix(): path for path in files}


def case_files(case: Case, roots: Sequence[Path]) -> dict[str, Path]:
    """A link that leaves the `roots` could name any file on this machine. Its case is sent empty, and so fails."""
    files = case.files() if case.folder or case.is_mlir_test else files_of(case.model)
    if case.unpacked is not None:
        return files
    inside = [(root if root.is_dir() else root.parent).resolve() for root in roots]
    named = {root.resolve() for root in roots}
    for path in files.values():
        if path.resolve() not in named and not any(map(path.resolve().is_relative_to, inside)):
            warn(f"{case.name} is not sent, because {path} links to a file outside the paths that were given")
            return {}
    return files


def _external_data(model: Path, root: Path) -> Iterator[Path]:
    if not _holds(model, b"location"):
        return
    import onnx

    from tensorkiln.frontends.archives import path_within

    try:
        proto = onnx.load(model, load_external_data=False)
    except Exception:  # Each of ONNX's formats has its own errors.
        return
    for location in sorted(set(_locations(proto))):
        # A model from a stranger must not make us upload files from elsewhere on this machine.
        with suppress(RejectionError, OSError):
            path = path_within(root, location, model.parent.relative_to(root).as_posix())
            if path.is_file():
                yield path


def _holds(path: Path, text: bytes) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0


def _locations(message: Any) -> Iterator[str]:
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (str(entry.value) for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in value if field.is_repeated else [value]:
                yield from _locations(inner)
