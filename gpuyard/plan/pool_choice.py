"""Which of a stack's pools a job may run on, and its shape on each."""

from collections.abc import Callable, Iterable

from gpuyard import wording
from gpuyard.errors import HostError, Refused
from gpuyard.plan import fit
from gpuyard.plan.engine import Engine
from gpuyard.plan.offer import Offer
from gpuyard.plan.value import Shape
from gpuyard.spec.job import Job


def shape_on(job: Job, engine: Engine, offer: Offer) -> Shape:
    shape = Shape(job.workers, int(offer.has_gpus) if job.gpus is None else job.gpus, job.cpus or 0, job.memory or 0)
    return engine.shape(shape, offer.per_node)


def choose_pool(job: Job, engine: Engine, offers: Iterable[Offer]) -> Offer:
    """The first that fits. A job that can never fit is refused, with the arithmetic."""
    too_small = []
    for offer in offers:
        if fit.capacity(shape_on(job, engine, offer), offer.per_node) >= job.workers:
            return offer
        too_small.append(offer)
    evidence, options = [], []
    for offer in too_small:
        shape = shape_on(job, engine, offer)
        evidence += [f"pool {offer.pool}: {fit.arithmetic(shape, offer.per_node)}", *offer.faults]
        if offer.allowed_gpus is not None:
            evidence.append(f"CUDA_VISIBLE_DEVICES leaves that pool {wording.count(len(offer.allowed_gpus), 'GPU')}")
        where = f" on {offer.pool}" if len(too_small) > 1 else ""
        options += [fit.describe(option) + where for option in fit.nearest_shapes(shape, offer.per_node)]
    asked = fit.describe(shape_on(job, engine, too_small[0]))
    if any(offer.faults for offer in too_small):
        raise HostError(f"The job needs {asked}, which the nodes in working order cannot hold.", evidence=evidence)
    if job.gpus and not any(offer.has_gpus or offer.allowed_gpus is not None for offer in too_small):
        raise Refused(
            f"The job can never fit: it needs {asked}, and no node has a GPU.",
            evidence=evidence,
            next_step="Pass `-s NAME` for a stack with GPUs, or `--set gpus=0`. `gpuyard doctor` checks the nodes.",
        )
    raise Refused(
        f"The job can never fit: it needs {asked}.",
        evidence=evidence,
        next_step=f"These would fit: {'; '.join(options)}." if options else "",
    )


def choose_pools(job: Job, engine: Engine, offers: Iterable[Offer], warn: Callable[[str], None]) -> list[Offer]:
    """Of a job's own list all that fit, in the order of fallback. Without a list, only the first."""
    if len(job.pool) < 2:
        return [choose_pool(job, engine, offers)]
    offers = list(offers)
    choose_pool(job, engine, offers)  # refuses a job that fits none
    fitting = []
    for offer in offers:
        if fit.capacity(shape := shape_on(job, engine, offer), offer.per_node) >= job.workers:
            fitting.append(offer)
        else:
            warn(f"Pool {offer.pool} is left out, since the job does not fit: {fit.arithmetic(shape, offer.per_node)}.")
    return fitting
