"""The Gibbs sweep as a kernel for `numpyro.infer.MCMC`."""

from typing import Any, NamedTuple

import jax
from numpyro.infer.mcmc import MCMCKernel

from nebula_jax.core import gibbs, vb


class KernelState(NamedTuple):
    """`draw` is what MCMC collects. Name "state.selected", say, in `extra_fields` to collect more."""

    draw: dict[str, jax.Array]
    state: gibbs.Sites
    rng_key: jax.Array


class NebulaGibbs(MCMCKernel):
    """Use as `MCMC(NebulaGibbs(fitted), ..., jit_model_args=True).run(key, target)`.

    Chains start from draws of the compacted VB state `fitted`, or from the assignments in `init_params`.
    For vectorised chains pass `chain_method=jax.vmap`.
    """

    sample_field = "draw"
    default_fields = ("draw",)

    def __init__(self, fitted: vb.State) -> None:
        self.fitted = fitted

    def init(
        self, rng_key: jax.Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> Any:
        start_key, key = jax.random.split(rng_key)
        first = KernelState({}, gibbs.init(start_key, self.fitted, init_params), key)
        like = jax.eval_shape(self.sample, first, model_args, model_kwargs).draw
        return first._replace(draw=jax.tree.map(jax.numpy.zeros_like, like))

    def sample(self, state: KernelState, model_args: Any, model_kwargs: Any) -> KernelState:
        chain, draw = gibbs.advance(gibbs.Chain(state.state, state.rng_key), *model_args, **model_kwargs)
        return KernelState(draw._asdict(), *chain)
