"""The one rule for every output. A file appears whole or not at all, and only these are ever replaced:

- the file that the user named;
- what an earlier run of ours wrote there, if nobody has changed it.

Neither is if the call read it, if another model reads it, or if it is read-only or no regular file.
"""

import contextlib
import filecmp
import functools
import os
import shutil
import stat
import statistics
import sys
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from onnxtool.core import cleanup, ledger
from onnxtool.core.errors import Cancelled, OutputError

PathLike = str | os.PathLike[str]

STAGE = ".onnxtool-"  # how the name of a staging folder begins
_TOGETHER = 5.0  # seconds within which the files of one run are taken to have been written


class Output:
    """Files that are to go into `folder`. `check` refuses before the work, and `staged` writes.

    `named` is the one file there whose name the user gave. `protect` are the files that the call read.
    `maker` is the kind of output, under which the files are remembered as ours; without it they are not.
    A subclass knows more about its kind of files.
    """

    def __init__(
        self, folder: PathLike, *, named: str = "", maker: str = "", protect: Iterable[Path] = ()
    ) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.named = self.folder / named if named else None
        self.maker = maker
        self.protect = list(protect)
        self.written: list[Path] = []

    def recognized(self) -> Collection[Path]:
        """The files that show by their content that they may go, should the ledger not know them.

        So it is with the folders of older releases, and those that were moved or came from elsewhere.
        """
        return ()

    def plausible(self, path: Path) -> bool:
        """Whether the work could come out as the very bytes that `path` holds, so that it must decide."""
        return False

    def other_reader(self, path: Path, targets: Collection[Path]) -> Path | None:
        """A model that needs `path`, and is not itself among the `targets` to be replaced."""
        return None

    def leftovers(self, remembered: Collection[Path]) -> Iterable[Path]:
        """What must go if it is not written again. `remembered` is what this maker once wrote here."""
        return ()

    def check(self, names: Iterable[str] = ()) -> None:
        """Raise `OutputError` if a file is in the way of the named one, or of these."""
        targets = [self.folder / name for name in names] + ([self.named] if self.named else [])
        with self._explained():
            self._admit(dict.fromkeys(targets))

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield an empty folder whose files move into `folder` if the block ends without an error."""
        self.check()
        # Beside the file that a link leads to, since only a move within one file system is atomic.
        home = self._real(self.named).parent if self.named else self.folder
        with self._explained(), _scratch_in(home) as stage:
            try:
                yield stage
            except Exception as error:
                if not isinstance(error, Cancelled):
                    _need_room(stage)
                raise
            made = (file for file in stage.rglob("*") if file.is_file())
            moves = {self.folder / file.relative_to(stage): file for file in sorted(made)}
            self._move(moves, self._admit(moves))

    def _admit(self, targets: Mapping[Path, Path | None]) -> list[Path]:
        """Refuse unless each target may become its staged file. Returns the leftovers to remove."""
        self._check_folders(targets)
        records = ledger.read(self.folder) if self.maker else {}
        remembered = [path for path, record in records.items() if record.maker == self.maker]
        leftovers = [path for path in dict.fromkeys(self.leftovers(remembered)) if path not in targets]
        self._check_folders(leftovers := list(filter(os.path.lexists, leftovers)))
        present = [*filter(os.path.lexists, targets), *leftovers]
        for path in present:
            self._check_kind(path)
        if self.named and self.named.is_symlink() and len(targets) > 1:
            raise OutputError(
                f"{self.named} is a link, and other files must lie beside the one that it leads to. "
                f"Name that file, {self._real(self.named)}, or another."
            )
        unnamed = [path for path in present if path != self.named]
        recognized = functools.cache(self.recognized)
        for path in unnamed:
            if (new := targets.get(path)) and not path.is_symlink() and filecmp.cmp(path, new, shallow=False):
                continue  # nothing is lost
            if reader := self.other_reader(path, [*targets, *leftovers]):
                raise OutputError(f"{path} holds the weights of {reader.name}. {self._remedy}")
            record = records.get(path)
            if record and record.fingerprint == ledger.fingerprint(path):
                if record.maker == self.maker or not record.named:
                    continue
            elif record and not _superseded(record.run, records):
                raise OutputError(f"{path} was changed after onnxtool wrote it. {self._remedy}")
            undecided = path in targets and targets[path] is None and self.plausible(path)
            if path.is_symlink() or not (undecided or path in recognized()):
                raise OutputError(f"{path} is in the way, and may be a file of your own. {self._remedy}")
        return leftovers

    def _check_folders(self, paths: Iterable[Path]) -> None:
        for folder in {self.folder, *(path.parent for path in paths)}:
            for step in (folder, *folder.parents):
                if os.path.lexists(step) and not step.is_dir():
                    raise OutputError(f"Cannot write into {step}: it is not a folder. Choose another place.")
                if self.folder in step.parents and step.is_symlink():
                    raise OutputError(f"{step} is a link to another folder. {self._remedy}")

    def _check_kind(self, path: Path) -> None:
        """What no name and no ledger can allow."""
        if not path.exists():
            return  # a link that leads nowhere
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise OutputError(f"Cannot write {path}: it is a folder. Choose another name.")
        if not stat.S_ISREG(status.st_mode):
            raise OutputError(f"Cannot write {path}: it is a pipe, socket or device. Name a regular file.")
        if any(os.path.exists(read) and path.samefile(read) for read in self.protect):
            raise OutputError(
                f"{path} belongs to the model, inputs or op table that were read. Choose another name."
            )
        if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
            raise OutputError(f"{path} is read-only. Make it writable, or choose another name.")

    def _move(self, moves: Mapping[Path, Path], leftovers: list[Path]) -> None:
        for target, file in moves.items():
            # New weights are as private as the model that they belong to.
            if old := next((path for path in (target, self.named) if path and path.exists()), None):
                _take_permissions(old, file)
        run, records = uuid.uuid4().hex, {}
        for target in sorted(moves, key=lambda path: path == self.named):  # a model comes after its weights
            target.parent.mkdir(parents=True, exist_ok=True)
            if self.maker and (mark := ledger.fingerprint(moves[target])):
                records[target] = ledger.Record(mark, self.maker, self.named is not None, run)
            moves[target].replace(self._real(target))
        if records:
            ledger.add(self.folder, records)
        for path in leftovers:
            path.unlink()
            _remove_empty(folder for folder in path.parents if self.folder in folder.parents)
        self.written = list(moves)

    def _real(self, target: Path) -> Path:
        """A link that the user named stays, and the file that it leads to is written."""
        return Path(os.path.realpath(target)) if target == self.named and target.is_symlink() else target

    @property
    def _remedy(self) -> str:
        return f"Move it away, or choose another {'name' if self.named else 'folder'}."

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"Cannot write to {self.folder}: {error.strerror or error}. "
                "Free some space or choose another place."
            ) from error


def staged(folder: PathLike, *, protect: Iterable[Path] = ()) -> contextlib.AbstractContextManager[Path]:
    """`Output.staged` for a folder of files whose names are ours."""
    return Output(folder, maker="folder", protect=protect).staged()


def named(path: PathLike, *, protect: Iterable[Path] = ()) -> Output:
    """The output that is one file, which the user named."""
    path = Path(path).expanduser().absolute()
    return Output(path.parent, named=path.name, protect=protect)


def write(path: PathLike, content: str | bytes, *, protect: Iterable[Path] = ()) -> Path:
    """Write one file, which the user named."""
    path = Path(path).expanduser().absolute()
    with named(path, protect=protect).staged() as stage:
        (stage / path.name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def head(path: Path, size: int = 1 << 20) -> bytes:
    """The first bytes of a file; none of one that is missing or unreadable, or of a pipe."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(min(size, path.stat().st_size))
    return b""


def written_together(paths: Iterable[Path]) -> list[Path]:
    """Those of the files of one run that were not written again later, as an edit does."""
    times = {path: path.stat().st_mtime for path in paths if path.is_file()}
    usual = statistics.median_low(times.values()) if times else 0
    return [path for path, time in times.items() if abs(time - usual) <= _TOGETHER]


@contextlib.contextmanager
def temporary_room() -> Iterator[None]:
    """For writing a temporary model: a full disk must not pass for the backend's refusal."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write a temporary model: {error}. Free space or set TMPDIR.") from error


def is_utf8(path: Path) -> bool:
    """Whether a backend can be given this path: their bindings take no other bytes."""
    return os.fsencode(path).decode(errors="replace") == str(path)


def _superseded(run: str, records: Mapping[Path, ledger.Record]) -> bool:
    """Whether all the files of a run were written anew, so that the ledger has nothing to say of them."""
    marks = {path: record.fingerprint for path, record in records.items() if record.run == run}
    return len(marks) > 1 and all(ledger.fingerprint(path) not in (None, old) for path, old in marks.items())


@contextlib.contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden folder in `folder`. What was made for it goes again, unless something was put there."""
    new = [step for step in (folder, *folder.parents) if not os.path.exists(step)]
    stage = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=STAGE, dir=folder))
        cleanup.guard(stage)
        yield stage
    finally:
        if stage:
            shutil.rmtree(stage, ignore_errors=True)
            cleanup.release(stage)
        _remove_empty(new)


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _take_permissions(old: Path, new: Path) -> None:
    if new.is_symlink():
        return
    status = old.stat()
    if sys.platform != "win32":
        for owner in (status.st_uid, -1):  # only root may give a file away, but the group is worth keeping
            with contextlib.suppress(OSError):
                os.chown(new, owner, status.st_gid)
    with contextlib.suppress(OSError):  # some file systems have no modes
        new.chmod(status.st_mode & 0o777)


def _need_room(stage: Path) -> None:
    """Raise `OSError` if the disk is full. Native writers hide that, and the model would get the blame."""
    with tempfile.TemporaryFile(dir=stage) as probe:
        probe.write(bytes(1 << 16))
