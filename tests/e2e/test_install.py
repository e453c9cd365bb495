"""Install lmir-es outside the checkout and run the demo. The git URL installs the last commit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lmir_es.local._directories import create_accessible_directory, get_cache_directory
from tests.support.nodes import create_temporary_directory

CHECKOUT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif(
    not os.environ.get("LMIR_ES_TEST_INSTALL"), reason="set LMIR_ES_TEST_INSTALL=1; takes minutes"
)


def build_wheel_url(directory):
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip_wheel, "--wheel-dir", directory, CHECKOUT], check=True)
    (wheel,) = directory.glob("*.whl")
    return wheel.as_uri()


def get_git_url(directory):
    # The pip that comes with Python 3.11 refuses a URL without a host.
    return "git+" + CHECKOUT.as_uri().replace("file://", "file://localhost", 1)


@pytest.mark.parametrize("get_source_url", [build_wheel_url, get_git_url])
def test_demo_runs_from_a_fresh_environment(get_source_url):
    with create_temporary_directory() as directory:
        # The downloads are shared with the user's local server, and the data is not.
        create_accessible_directory(get_cache_directory())
        (directory / "cache").symlink_to(get_cache_directory())
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("LMIR_ES_", "PYTHONPATH"))
        } | {"LMIR_ES_HOME": str(directory)}

        def run_command(*command):
            return subprocess.check_output(
                command, cwd=directory, env=environment, text=True, timeout=900
            )

        bin_directory = directory / "venv/bin"
        run_command(sys.executable, "-m", "venv", "venv")
        # No constraints, so that this gets the versions that a user gets.
        run_command(
            bin_directory / "pip",
            "install",
            "--quiet",
            f"lmir-es[local] @ {get_source_url(directory)}",
        )
        try:
            output = run_command(bin_directory / "lmir-es", "demo")
        finally:
            run_command(bin_directory / "lmir-es", "local", "stop")
    assert "dirichlet" in output
