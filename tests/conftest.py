import gc
import os

import jax
import numpy as np
import pytest

# The workers already fill the cores, so splitting a compilation over threads only adds work.
# The second flag makes XLA read these again at each compilation, so that a fixture can add to them.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1 --xla_flags_reset=true"
)
# No test reads the Python tracebacks that lowering would attach to every operation.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000)  # Tracing makes many objects and little garbage.


def pytest_configure(config):
    """Workers, subprocesses and later runs all share compiled programs through pytest's cache."""
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`@pytest.mark.slow_cases("a", "b")` marks as slow the cases whose ids start with a or b."""
    for item in items:
        cases = item.get_closest_marker("slow_cases")
        if cases and item.callspec.id.startswith(cases.args):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def quick_compile(monkeypatch):
    """Halves compile time, for tests of logic that does not depend on how XLA rounds or fuses."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    if jax.__version_info__ < (0, 11):  # The older code generator, which is gone after that.
        flags = f"{os.environ['XLA_FLAGS']} --xla_cpu_use_fusion_emitters=false"
        monkeypatch.setenv("XLA_FLAGS", flags)
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture(scope="session")
def rows():
    """Noisy labelled unit rows. Tests share their shape, and so their compiled programs."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 20)) * (rng.random((60, 20)) < 0.3)
    x[3] = 0
    x[5] = rng.normal(size=20)
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-9)
    return x, np.where(x @ rng.normal(size=20) + 0.3 * rng.normal(size=60) > 0, 1.0, -1.0)


@pytest.fixture
def compilations():
    """A list that grows whenever JAX lowers or compiles a program."""
    events = []

    def listen(event, seconds, **details):
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
