"""Every registered link inherits these tests."""

import mpmath
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from support import mark_slow, reference

import bayes_links as bl

TABLE = reference("link_values")
ETA = np.array(TABLE["eta"])
NAMES = bl.link_names()


def random_shapes(link, count, seed=0):
    rng = np.random.default_rng(seed)
    return {s.name: s.scale.backward(np, rng.uniform(*s.bounds, (count, 1))) for s in link.free}


def compiled(link, method, mode="FAST_COMPILE", gradient=False):
    x = pt.vector("x")
    shapes = {shape.name: pt.scalar(shape.name) for shape in link.free}
    out = getattr(link, method)(x, **shapes)
    inputs = [x, *shapes.values()]
    if gradient:
        out = pytensor.grad(out.sum(), inputs)
    return pytensor.function(inputs, out, mode=mode)


@pytest.mark.parametrize("name", bl.link_names(compared=True))
def test_tails_match_mpmath_on_arrays_and_tensors(name):
    link = bl.get_link(name)
    on_tensors = compiled(link, "log_tails")
    cases = [case for case in TABLE["cases"] if case["link"] == name]
    assert cases
    for case in cases:
        expected = [[float(v) for v in case[tail]] for tail in ("log_cdf", "log_sf")]
        assert_allclose(link.log_tails(ETA, **case["shape"]), expected, rtol=1e-9, atol=1e-300)
        with np.errstate(all="ignore"):
            assert_allclose(on_tensors(ETA, *case["shape"].values()), expected, 1e-9, 1e-300)


@pytest.mark.parametrize("name", NAMES)
def test_quantile_and_density_agree_with_the_tails_across_the_range(name):
    link = bl.get_link(name)
    shapes = random_shapes(link, 300)
    p = np.array([1e-3, 0.02, 0.2, 0.4999, 0.51, 0.7, 0.95, 0.999])
    eta = link.quantile(p, **shapes)
    assert np.all(np.diff(eta) > 0)
    assert_allclose(link.cdf(eta, **shapes), np.broadcast_to(p, eta.shape), rtol=1e-8)
    h = 1e-4 * np.minimum(p, 1 - p) * np.minimum(1, 100 * abs(p - 0.5))
    slope = 2 * h / (link.quantile(p + h, **shapes) - link.quantile(p - h, **shapes))
    assert_allclose(link.pdf(eta, **shapes), slope, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_tails_are_monotone_and_complementary_however_far_out(name):
    link = bl.get_link(name)
    log_p, log_q = link.log_tails(np.sinh(np.linspace(-12, 12, 241)), **random_shapes(link, 100))
    assert np.all(log_p[..., 1:] >= log_p[..., :-1])
    assert np.all(log_q[..., 1:] <= log_q[..., :-1])
    assert_allclose(np.exp(log_p) + np.exp(log_q), 1, rtol=1e-12)


@pytest.mark.parametrize("name", mark_slow(NAMES, "prentice"))
@pytest.mark.parametrize("method", ["log_cdf", "log_sf", "log_pdf", "quantile"])
def test_gradients_are_right_at_and_beside_the_removable_limits(name, method):
    link = bl.get_link(name)
    gradient = compiled(link, method, gradient=True)
    p = np.array([0.03, 0.3, 0.6, 0.9] + [0.5] * (method in ("log_cdf", "log_sf")))
    values = {
        tuple(v if s.range[0] <= v else s.null for s in link.free) for v in (0.0, 1e-9, 1.0, 0.3)
    }
    for shapes in values:
        named = dict(zip([s.name for s in link.free], shapes, strict=True))
        x = p if method == "quantile" else link.quantile(p, **named)
        with np.errstate(all="ignore"):
            by_x, *by_shape = gradient(x, *shapes)
        f, h = getattr(link, method), 1e-6
        assert_allclose(by_x, (f(x + h, **named) - f(x - h, **named)) / (2 * h), 2e-5, 1e-7)
        for key, found in zip(named, by_shape, strict=True):
            up, down = (f(x, **{**named, key: named[key] + d}).sum() for d in (h, -h))
            assert_allclose(found, (up - down) / (2 * h), rtol=2e-5, atol=1e-7)


@pytest.mark.parametrize("name", [n for n in NAMES if bl.get_link(n).bounded])
def test_gradients_are_zero_beyond_the_support(name):
    link = bl.get_link(name)
    shapes = [s.range[0] if name.endswith("asymmetric") else s.range[1] / 2 for s in link.free]
    with np.errstate(all="ignore"):
        gradients = compiled(link, "cdf", gradient=True)(np.array([-50.0, 50.0]), *shapes)
    assert np.all(np.isfinite(np.hstack(gradients)))
    assert 0 in gradients[0]


@pytest.mark.parametrize("name", [n for n in bl.link_names(compared=True) if bl.get_link(n).free])
def test_each_family_is_the_logit_at_its_null_shape(name):
    link = bl.get_link(name)
    null = {shape.name: shape.null for shape in link.free}
    factor = 4 if name == "omega" else 1
    expected = -np.logaddexp(0, -factor * ETA)
    assert_allclose(link.log_cdf(ETA, **null), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("m1", "m2", "eta"),
    [(3000, 1e4, -1.7), (3000, 1e4, -0.75), (1e4, 0.5, 3.8), (0.005, 2, -900), (300, 2, -0.1)],
)
def test_prentice_far_tails_match_mpmath(m1, m2, eta):
    a, b, t = (m2, m1, -eta) if eta > np.log(m1 / m2) else (m1, m2, eta)
    with mpmath.workdps(40):
        x = 1 / (1 + mpmath.exp(-t))
        series = mpmath.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
        expected = mpmath.log(x**a * (1 - x) ** b * series / (a * mpmath.beta(a, b)))
    found = min(bl.get_link("prentice").log_tails(eta, m1=m1, m2=m2))
    assert_allclose(found, float(expected), rtol=1e-10)


def test_pregibon_inverts_far_outside_its_default_range():
    link = bl.get_link("pregibon").with_range(alpha=(-3, 9), delta=(-3, 3))
    shapes = random_shapes(link, 2000)
    p = np.linspace(0.01, 0.99, 21)
    assert_allclose(link.cdf(link.quantile(p, **shapes), **shapes) - p, 0, atol=1e-9)


def test_log_and_power_links():
    assert_allclose(bl.get_link("log").cdf([-1.0, 0.5]), [np.exp(-1), 1])
    assert_allclose(bl.get_link("identity").cdf([-1, 0.3, 2]), [0, 0.3, 1])
    assert_allclose(bl.get_link("power", lambda_=0.5).cdf(0.3), 0.09)
    assert not {"log", "identity", "power"} & set(bl.link_names(compared=True))


def test_mistakes_with_links_are_named():
    with pytest.raises(bl.FormulaError, match="Did you mean 'cloglog'"):
        bl.get_link("clogolg")
    with pytest.raises(bl.FormulaError, match="no shape 'alpha'"):
        bl.get_link("stukel", alpha=0)
    with pytest.raises(bl.FormulaError, match="not defined at m1 = 0"):
        bl.get_link("prentice", m1=0)
    with pytest.raises(bl.FormulaError, match="needs a value for alpha1"):
        bl.get_link("stukel", alpha2=0).cdf(1.0)
    with pytest.raises(bl.FormulaError, match="built-in"):
        bl.register_link(bl.get_link("logit"))


@pytest.mark.parametrize("name", ["omega", "pregibon", "prentice"])
def test_interpolated_tails_are_near_the_exact_ones_across_the_range(name):
    link = bl.get_link(name)
    shapes = random_shapes(link, 100)
    location, scale = link.standardise(**shapes)
    eta = location + scale * np.random.default_rng(0).normal(0, 5, (100, 300))
    expected = link.logs(eta, shapes)[:2]  # With the density, nothing is interpolated.
    assert_allclose(link.log_tails(eta, **shapes), expected, rtol=1e-9, atol=1e-5)
