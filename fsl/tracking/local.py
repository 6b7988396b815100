"""The SQLite store on this machine: made whole or not at all, and at home wherever it is moved."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mlflow import MlflowClient

from fsl.records import digest


def create(file: Path) -> None:
    """MLflow makes a store by some fifty migrations, and cannot go on from an interrupted one."""
    if file.exists() and not _is_unused(file):
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.partial")
    # A journal that was left behind would be played back onto the new file.
    for leftover in (partial, f"{partial}-journal", f"{file}-journal"):
        Path(leftover).unlink(missing_ok=True)
    MlflowClient(f"sqlite:///{partial}").search_experiments()
    partial.replace(file)


def _is_unused(file: Path) -> bool:
    """A store that was ever opened has an experiment. An empty one may be half made."""
    with closing(sqlite3.connect(file, timeout=60)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        names = {name for (name,) in tables} - {"alembic_version", "workspaces"}
        return not any(db.execute(f'SELECT 1 FROM "{name}"').fetchone() for name in names)


def follow_move(file: Path, home: Path) -> None:
    """MLflow stores its artifacts' absolute paths, and fsl those of its runs."""
    if file.parent != home or not (home / "artifacts").is_dir():
        return
    with closing(sqlite3.connect(file, timeout=60)) as db, db:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location GLOB ?"
        for (location,) in db.execute(query, ("file:///*/artifacts",)).fetchall():
            old = Path.from_uri(location).parent
            # A folder that the user chose for artifacts is still there, and has no store beside it.
            if old != home and ((old / file.name).exists() or not (old / "artifacts").exists()):
                _rewrite(db, old, home)


def _rewrite(db: sqlite3.Connection, old: Path, new: Path) -> None:
    columns = {
        "experiments": ["artifact_location"],
        "runs": ["artifact_uri"],
        "model_versions": ["source", "storage_location"],
        "logged_models": ["artifact_location"],
        "tags": ["value"],
    }
    for table, names in columns.items():
        for name in names:
            db.executemany(
                f"UPDATE {table} SET {name} = ?2 || substr({name}, length(?1) + 1) "
                f"WHERE substr({name}, 1, length(?1)) = ?1",
                [(f"{old.as_uri()}/", f"{new.as_uri()}/"), (f"{old}/", f"{new}/")],
            )
    folders = db.execute("SELECT run_uuid, value FROM tags WHERE key = 'fsl.folder'").fetchall()
    db.executemany(
        "UPDATE tags SET value = ? WHERE run_uuid = ? AND key = 'fsl.id'",
        [(digest(folder), run) for run, folder in folders],
    )
