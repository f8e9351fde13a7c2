"""A script that installs conda-forge's PostgreSQL: `fetch.py MAJOR PREFIX`."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import rattler


async def install(major: str, prefix: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted run left.
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            [f"postgresql {major}.*"],
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=Path(downloads, "packages"), show_progress=False
        )


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:  # rattler's errors share no base class.
        sys.exit(str(error))
