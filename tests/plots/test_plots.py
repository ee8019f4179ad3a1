import matplotlib.pyplot as plt
import numpy as np
import pytest
from support import teratology, with_controls

import bayes_links as bl


def build_plotters():
    moths = bl.Model("dead | trials(n) ~ boxcox(dose) + sex", bl.datasets.load("moths"))
    mle, posterior = moths.mle(), moths.fit(seed=1)
    cars = bl.Model("bought ~ boxcox(income, bounds=(-2, 2))", bl.datasets.load("cars")).mle()
    litters = bl.Model("affected | trials(n) ~ dose + (1 | litter)", teratology(litters=24)).mle()
    controls = bl.Model("dead | trials(n) ~ log(dose)", with_controls(), background=True).mle()
    return {
        "curve": posterior.plot,
        "controls": controls.plot,
        "binary": cars.plot,
        "profile": lambda ax: mle.plot_profile("lambda_dose", ax=ax),
        "density": lambda ax: posterior.plot_profile("lambda_dose", ax=ax),
        "cost": mle.cost().plot,
        "influence": lambda ax: cars.plot_influence("likelihood_displacement", ax=ax),
        "litters": litters.plot_litters,
    }


def test_every_figure_has_labelled_axes_and_content():
    for name, draw in build_plotters().items():
        ax = draw(ax=None)
        ax.figure.canvas.draw()
        assert ax.get_xlabel() and ax.get_ylabel() and ax.lines, name
        if name == "influence":
            assert {"25", "18"} <= {text.get_text() for text in ax.texts}
        plt.close(ax.figure)


@pytest.mark.parametrize("name", ["dose", "$ per $ \\kg"])
def test_the_ladder_keeps_a_users_name_as_text(name):
    data = bl.datasets.load("moths").rename(columns={"dose": name})
    figure = bl.Model(f"dead | trials(n) ~ `{name}` + sex", data).plot_ladder()
    figure.canvas.draw()
    assert len(figure.axes) == 6


def test_litters_are_drawn_and_labelled():
    data = bl.datasets.load("pollen_litters")
    mle = bl.Model("affected | trials(n) ~ group + (1 | litter)", data).mle()
    ax = mle.plot()
    shown = np.concatenate([own.get_offsets()[:, 1] for own in ax.collections[1:]])
    assert sorted(shown) == sorted(data["affected"] / data["n"])
    assert {label.get_text() for label in ax.get_xticklabels()} == {"low", "high"}
    rats = bl.Model("dead | trials(n) ~ hb + (1 | litter)", bl.datasets.load("lirat")).mle()
    assert len(rats.plot().collections[1].get_offsets()) == 58
    assert len(rats.plot_litters().get_yticklabels()) == 58


def test_influence_labels_stand_at_their_own_value_of_the_axis():
    cars = bl.Model("bought ~ income", bl.datasets.load("cars").set_index("family")).mle()
    labels = cars.plot_influence().texts
    assert labels and all(int(label.get_text()) == label.xy[0] for label in labels)


def test_the_predictive_check_runs_along_the_dose():
    data = bl.datasets.load("moths")
    posterior = bl.Model("dead | trials(n) ~ log(dose) + sex", data).fit(seed=1, draws=50)
    (ax,) = posterior.plot_check().viz["figure"].item().axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "2", "4", "8", "16", "32"]
    x, y = ax.lines[0].get_data()
    expected = data.sort_values(["dose", "sex"])
    assert list(y[np.argsort(x)]) == list(expected["dead"] / expected["n"])
