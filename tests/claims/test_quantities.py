import pickle
from pathlib import Path

from jaxconvex import quantities


def test_released_quantities_open_as_todays():
    """Commit 14aa956 wrote the file, with `max` standing for an adversary."""
    data = Path(__file__).with_name("quantities_14aa956.pickle").read_bytes()
    *named, attacked = pickle.loads(data)
    assert named == [
        quantities.excess_risk,
        quantities.squared_distance,
        quantities.squared_gradient,
        quantities.least_squared_gradient,
        quantities.regret,
    ]
    assert pickle.loads(pickle.dumps(named)) == named
    assert attacked.of.metric.func is quantities.regret_against(max).of.metric.func
