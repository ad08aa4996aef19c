import numpy as np
import pytest
from scipy import sparse

from jaxconvex.frontends.scaling import Scaling


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_full_columns_are_standardised_and_rare_ones_stay_rare(form, unit):
    x = form(unit * np.array([[1, 0, 7, 0], [3, 5, 7, 0], [1, 0, 7, 0], [3, 0, 7, 0]]))
    scaled = Scaling.of(x, np.ones(4), True)(x)
    assert type(scaled) is type(x)
    expected = [[-1, 0, 0, 0], [1, 1, 0, 0], [-1, 0, 0, 0], [1, 0, 0, 0]]
    np.testing.assert_allclose(sparse.csr_array(scaled).toarray(), expected, atol=1e-12)
