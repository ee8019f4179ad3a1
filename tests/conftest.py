import os

import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("Agg")
# pytest-xdist already uses every core.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
