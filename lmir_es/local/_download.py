"""Install conda-forge packages: `python _download.py PREFIX CACHE MARKER PROGRESS SPEC...`.

This is a separate program so that it can be interrupted at any point, has its own umask, and
works when the caller already runs an event loop. It prints the cause of a failure on stdout.
"""

import asyncio
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler
from filelock import FileLock


async def install_packages(prefix: Path, cache: Path, specs: Sequence[str], progress: bool) -> None:
    """Solve `specs` and install them into `prefix`, caching the downloads in `cache`."""
    client = rattler.Client.default_client()
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache / "repodata", client=client, show_progress=progress),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if progress:
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Fetching {len(records)} packages, {megabytes:.0f} MB at most", file=sys.stderr)
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        client=client,
        execute_link_scripts=False,
        show_progress=progress,
    )
    if progress and sys.stderr.isatty():
        print(file=sys.stderr)  # the last progress bar does not end its line


def main(prefix: str, cache: str, marker: str, progress: str, *specs: str) -> int:
    """Install `specs` unless the file `marker` exists, and return the exit status."""
    try:
        with FileLock(f"{prefix}.lock"):
            if not Path(marker).exists():
                # An interrupted attempt may have left a partial prefix. Packages stay cached.
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(install_packages(Path(prefix), Path(cache), specs, progress == "True"))
                Path(marker).touch()
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # rattler's errors have no common base
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(main(*sys.argv[1:]))
