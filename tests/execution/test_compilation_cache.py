from contextlib import closing

import pytest

from harness.execution.workers import Workers
from harness.training.engines import Engine

# One function for two shapes. Each call has to read the programs from the disk.
COMPILE = "import jax, numpy; jax.clear_caches(); [jax.jit(jax.lax.sin)(numpy.ones(n)) for n in (1, 2)]"
AUTOTUNE_CACHE = """(
    __import__("jax.extend.backend").extend.backend.get_compile_options(1, 1)
    .executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir
)"""


@pytest.mark.slow
def test_a_program_that_was_cut_short_is_replaced_and_no_autotune_cache_is_shared(empty_cache, tmp_path):
    settings = Engine("fast", "jax").stages()[0].environment
    with closing(Workers()) as workers:

        def warnings_on_compiling():
            (log := tmp_path / "log").unlink(missing_ok=True)
            workers.call(settings, "builtins:exec", (COMPILE, {}), log)
            return log.read_text().count("Error reading persistent compilation cache")

        assert warnings_on_compiling() == 0
        cut, whole = (empty_cache / "compiled").iterdir()
        written = whole.stat().st_mtime_ns
        for length in (100, 100, 0):
            cut.write_bytes(cut.read_bytes()[:length])
            assert (warnings_on_compiling(), warnings_on_compiling()) == (1, 0)
            assert (cut.stat().st_size > 100, whole.stat().st_mtime_ns) == (True, written)
        assert workers.call(settings, "builtins:eval", (AUTOTUNE_CACHE,), tmp_path / "log") == ""
