"""How trials are laid out on the devices, from the platform and the cost of a step."""

import dataclasses
import math
from collections.abc import Sequence

import jax

from jaxconvex.core.devices import cores, memory
from jaxconvex.core.trees import entries, nbytes
from jaxconvex.problems.problem import Problem
from jaxconvex.running.inspection import Inspection

_CALL_WORK = 2**31
"""Entries that a CPU touches in one call: some tenths of a second, so that Ctrl-C is prompt."""

_MOST_LANES, _FEWEST_LANES = 256, 32

_LANE_ENTRIES = 3 * 2**16
"""Entries that a step writes in all lanes together, up to which they stay in a core's cache."""

_CHUNK_BYTES = 2**26
"""The most that the states of one call on a CPU may take."""

_RISK_ENTRIES = 2**18
"""Losses that a CPU evaluates at once, for several trials together, and still keeps in cache."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
    """The shape of one compiled call on one device.

    Attributes:
        trials: How many it runs.
        in_lanes: Whether they run side by side, or one after another.
        stops: How many solutions it returns for each.
        risks_at_once: For how many trials the risk is evaluated together.
        steps_per_call: The most steps that it should be asked for. This is not compiled in.
        workers: How many calls run at once. Nor is this.
    """

    trials: int
    in_lanes: bool
    stops: int
    risks_at_once: int
    steps_per_call: int = dataclasses.field(compare=False)
    workers: int = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class Job:
    """What is to be laid out.

    Attributes:
        n: The trials expected.
        steps: In each.
        stops: How many solutions are wanted of each.
        batch: The rows that a step draws.
        separate: Whether trials must run one after another, whatever that costs.
    """

    problem: Problem
    found: Inspection
    n: int
    steps: int
    stops: int
    batch: int
    separate: bool

    @property
    def d(self) -> int:
        return entries(self.problem.w0)

    @property
    def work(self) -> int:
        """The entries that a step touches, with its overhead counted as a few more."""
        return self.found.work + self.batch * self.problem.source.draw_work + 128

    @property
    def kept(self) -> int:
        """The bytes of one solution."""
        return nbytes(self.found.state) + nbytes(self.problem.w0) + 16

    @property
    def risk_entries(self) -> int:
        return self.problem.source.risk_entries(self.d)


def choose(job: Job, devices: Sequence[jax.Device]) -> Layout:
    """The layout of a job. On a CPU, only that of a long job depends on n or the steps."""
    return _on_cpu(job, len(devices)) if devices[0].platform == "cpu" else _on_gpu(job, devices)


def _on_cpu(job: Job, device_count: int) -> Layout:
    workers = 1 if device_count > 1 else cores()
    linear = job.problem.source.linear
    is_sparse = bool(linear and linear.rows.is_sparse)
    # XLA's sum over a batch is slow in lanes, so batches leave them sooner.
    in_cache = _LANE_ENTRIES // (max(job.found.footprint, 1) * job.batch)
    lanes = _power_below(min(_MOST_LANES, in_cache, 2**23 // job.work, _CHUNK_BYTES // job.kept))
    if lanes * job.steps * job.work > _CALL_WORK:  # Idle lanes would cost more than compiling.
        lanes = min(lanes, _power_above(math.ceil(job.n / (device_count * workers))))
    if job.problem.source.has_costly_draws:  # More lanes gain nothing, and idle ones draw too.
        lanes = min(lanes, _FEWEST_LANES)
    may_vmap = not (job.separate or job.found.branches or job.found.is_guarded or is_sparse)
    in_lanes = may_vmap and lanes >= _FEWEST_LANES

    trials = lanes
    if not in_lanes:  # Several to a call, if a call would otherwise cost more than its trial.
        is_light = job.steps * job.work + job.risk_entries < _CALL_WORK // 32
        trials = 16 if is_light and job.kept < 2**18 and job.n > 1 else 1
    steps_per_call = max(_CALL_WORK // (trials * job.work), 1)
    if is_sparse:  # Its entries cost far more. Yet the steps must pay for the call's own risks.
        steps_per_call = max(steps_per_call // 32, 16 * job.risk_entries // job.work, 1)
    stops_that_fit = _power_below(_CHUNK_BYTES // (trials * job.kept))
    risks_that_fit = _power_below(_RISK_ENTRIES // job.risk_entries)
    return Layout(
        trials=trials,
        in_lanes=in_lanes,
        stops=min(_power_above(job.stops), stops_that_fit, 256),
        risks_at_once=min(trials, risks_that_fit) if may_vmap else 1,
        steps_per_call=steps_per_call,
        workers=workers,
    )


def _on_gpu(job: Job, devices: Sequence[jax.Device]) -> Layout:
    # A host can ask only its own devices, and those of the others are taken to be alike.
    local = (x for x in devices if getattr(x, "process_index", 0) == jax.process_index())
    room = memory(next(local, devices[0])) // 4
    stops = min(_power_above(job.stops), 16)
    # A trial holds its solutions, a block of drawn rows and a step's temporaries, several times.
    # There a sparse row is made dense, so a step touches at least all of w.
    step_work = max(job.work, 8 * job.d)
    each = (8 + 2 * stops) * job.kept + 8 * step_work + 2**14
    wanted = _power_above(math.ceil(job.n / len(devices)))
    is_alone = job.separate or job.found.is_guarded
    trials = 1 if is_alone else min(wanted, _power_below(room // each), 2**17)
    # A step takes some ten microseconds however little it does, so a call has at most 2**15.
    steps_per_call = min(max(2**38 // (trials * step_work), 128), 2**15)
    return Layout(
        trials=trials,
        in_lanes=trials > 1,
        stops=stops,
        risks_at_once=min(trials, _power_below(room // (16 * job.risk_entries))),
        steps_per_call=steps_per_call,
        workers=1,
    )


def _power_below(size: int) -> int:
    """The largest power of 2 that is at most `size`, or else 1."""
    return 2 ** (max(size, 1).bit_length() - 1)


def _power_above(size: int) -> int:
    """The least power of 2 that is at least `size`."""
    return 2 ** (size - 1).bit_length()
