"""The package works outside the checkout, however it is installed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import BEETLES, ROOT

UV = Path(sys.executable).with_name("uv")
JOB = f"""
import bayes_links as bl
assert "site-packages" in bl.__file__
for name in bl.datasets.CREDITS:
    bl.datasets.load(name).to_csv(name + ".csv")
model = bl.Model({BEETLES!r}, bl.datasets.load("beetles"))
assert model.cross_check().ok
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_installed_copy_does_the_main_job(installer, source, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    package, python = f"git+{ROOT.as_uri()}", tmp_path / "env" / "bin" / "python"
    if source == "wheel":
        run(
            UV,
            "build",
            "--quiet",
            "--python",
            sys.executable,
            "--wheel",
            "--out-dir",
            tmp_path,
            ROOT,
        )
        package = next(tmp_path.glob("*.whl"))
    run(sys.executable, "-m", "venv", "env")
    if installer == "uv":
        run(UV, "pip", "install", "--quiet", "--python", python, package)
    else:
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", package)
    run(python, "-c", JOB)
    outputs = "--json", "--report", "a.html", "--save", "fits", "--table", "a.xlsx"
    printed = run(
        python.with_name("bayes-links"), "compare", "beetles.csv", BEETLES, "--seed", "1", *outputs
    )
    assert json.loads(printed)["ranking"][0]["name"] == "cloglog"
