"""Output files are complete, or the write raises DataError and keeps the previous file."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from support import assay

import bayes_links as bl


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.RangeIndex(10, 40, 10), ["index,y", "10,5", "20,6", "30,7"]),
        (pd.RangeIndex(3, name="dose"), ["dose,y", "0,5", "1,6", "2,7"]),
        (pd.RangeIndex(3), ["y", "5", "6", "7"]),
    ],
)
def test_only_a_default_index_is_omitted(tmp_path, index, expected):
    bl.write_table(pd.DataFrame({"y": [5, 6, 7]}, index), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8-sig").splitlines() == expected


def test_influence_keeps_its_row_labels(tmp_path):
    data = bl.datasets.load("beetles").set_axis(pd.RangeIndex(2, 10))
    influence = bl.Model("dead | trials(n) ~ logdose", data).mle().influence()
    bl.write_table(influence, tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv").iloc[:, 0]) == list(range(2, 10))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
@pytest.mark.parametrize(
    ("suffix", "read"), [("csv", pd.read_csv), ("xlsx", partial(pd.read_excel, engine="openpyxl"))]
)
def test_a_named_pipe_is_written_directly(tmp_path, suffix, read):
    os.mkfifo(path := tmp_path / f"out.{suffix}")
    with ThreadPoolExecutor() as executor:
        content = executor.submit(path.read_bytes)
        bl.write_table(pd.DataFrame({"y": [5, 6]}), path)
    assert path.is_fifo()
    assert read(io.BytesIO(content.result())).to_dict("list") == {"y": [5, 6]}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": np.zeros(2**20)}, "1,048,576 rows"),
        ({"day": pd.date_range("2026", periods=1, tz="UTC")}, "'day' has a time zone.* row 0"),
        ({"note": ["a", "b" * 40_000]}, "'note' has text of over 32,767 characters in row 1"),
        ({("a", "b"): [1]}, "MultiIndex"),
    ],
)
def test_tables_that_a_workbook_cannot_store(tmp_path, columns, message):
    with pytest.raises(bl.DataError, match=message):
        bl.write_table(pd.DataFrame(columns), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


FULL_DISK_SCRIPT = """
import resource
import bayes_links as bl

fit = bl.load("fit.nc")
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for write in (lambda: fit.save("fit.nc"), lambda: bl.write_table(fit.summary(), "out.xlsx")):
    try:
        write()
    except bl.DataError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="requires RLIMIT_FSIZE")
def test_a_failed_write_keeps_the_process_and_the_previous_file(tmp_path):
    assay("beetles").fit(seed=1).save(path := tmp_path / "fit.nc")
    before = path.read_bytes()
    output = subprocess.check_output([sys.executable, "-c", FULL_DISK_SCRIPT], cwd=tmp_path)
    assert output.decode().splitlines() == [
        "Cannot write fit.nc: File too large.",
        "Cannot write out.xlsx: File too large.",
    ]
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before
