"""A folder of Parquet files for each partition, in which no offset is written twice."""

import os
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


class Lake:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._last_offsets: dict[Path, int] = {}  # a file never changes

    def append(self, partition: str, rows: pa.Table) -> None:
        """Add one file, with those of the rows whose `offset` no other file has."""
        folder = self._root / partition
        folder.mkdir(parents=True, exist_ok=True)
        rows = rows.sort_by("offset")
        while rows.num_rows:
            files = sorted(folder.glob("[0-9]*.parquet"))
            for path in files:
                rows = self._not_in(path, rows)
            number = int(files[-1].stem) + 1 if files else 0
            if rows.num_rows and _create(folder / f"{number:08}.parquet", rows):
                break
        for each in (folder, self._root):
            _sync(each)  # even if all was there, as its writer may have died before this step

    def _not_in(self, path: Path, rows: pa.Table) -> pa.Table:
        """Compare each offset. After a failure, later records may be written before earlier."""
        last = self._last_offsets.get(path)
        if not rows.num_rows or (last is not None and last < rows["offset"][0].as_py()):
            return rows
        written = pq.read_table(path, columns=["offset"])["offset"]
        self._last_offsets[path] = pc.max(written).as_py()
        return rows.filter(pc.invert(pc.is_in(rows["offset"], written)))


def _create(path: Path, rows: pa.Table) -> bool:
    """The file appears whole or not at all. False if another worker took its name first."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        pq.write_table(rows, draft)
        _sync(draft)
        os.link(draft, path)
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    return True


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
