"""Keeps a run's summary and logs, and an archive of them that is always whole."""

import tarfile
from pathlib import Path


class Results:
    def __init__(self, folder: Path, archive: Path) -> None:
        self.folder, self.archive = folder, archive
        folder.mkdir(parents=True, exist_ok=True)
        archive.parent.mkdir(parents=True, exist_ok=True)
        self._summary = folder / "summary.txt"
        self._summary.write_text("")
        self._files = [self._summary]

    def say(self, line: str) -> None:
        with self._summary.open("a") as summary:
            print(line, file=summary)
        print(line, flush=True)

    def begin(self, step: str) -> Path:
        """Gives the step's log. What an earlier run of the step left must not pass for new."""
        files = [self.folder / f"{step}.{suffix}" for suffix in ("log", "json", "jsonl")]
        for file in files:
            file.unlink(missing_ok=True)
        self._files += files
        return files[0]

    def pack(self) -> None:
        partial = self.archive.with_name(f".{self.archive.name}.partial")
        with tarfile.open(partial, "w:gz", compresslevel=1) as archive:
            for file in filter(Path.exists, self._files):
                archive.add(file, f"gpu-kit-results/{file.name}")
        partial.replace(self.archive)
