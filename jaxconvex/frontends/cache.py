"""The command line's store of compiled programs. The library itself changes no global setting."""

import contextlib
import tempfile

import jax
import platformdirs


def keep_programs(wanted: bool) -> None:
    """Turn JAX's persistent cache on or off. A folder that the user has chosen for it is kept."""
    if not wanted:
        jax.config.update("jax_enable_compilation_cache", False)
        return
    if jax.__version_info__ < (0, 11):  # It logs a false alarm about the CPU at each load.
        jax.config.update("jax_logging_level", "CRITICAL")
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    folder = platformdirs.user_cache_path("jaxconvex", appauthor=False)
    with contextlib.suppress(OSError):  # The run is only slower without it.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
