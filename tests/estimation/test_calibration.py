import numpy as np
import pytest
from scipy.special import expit

import ssdist


@pytest.mark.parametrize("values", [(0.0, 1.0), ("no", "yes")])
def test_two_values_show_the_probability_of_the_event(values):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    is_event = rng.random(2000) < expit(2 * x - 3)
    y = [values[event] for event in is_event[:400].tolist()] + [None] * 1600
    diagnostics = ssdist.fit("y ~ x", {"x": x, "y": y}).diagnostics()
    table = diagnostics.calibration
    assert table["share"] @ table["observed"] == pytest.approx(is_event[:400].mean())
    assert table["share"] @ (table["predicted"] - table["observed"]).abs() < 0.05
    assert ("P(y = yes)" if "yes" in values else "P(y = 1)") in str(diagnostics)
