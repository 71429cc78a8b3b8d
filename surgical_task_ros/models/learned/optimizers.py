"""The optimizers for which the classes of `torch.optim` are too slow."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_MUON_MOMENTUM = 0.9  # The same as Adam's beta1.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class AdamW:
    """PyTorch's functional AdamW.

    The first use of `torch.optim.AdamW` imports PyTorch's compiler, which takes 3 s of CPU time in
    each training process: about as long as a whole training on a small data set.
    """

    def __init__(self, parameters: Sequence[Tensor], weight_decay: float) -> None:
        self._parameters, self._weight_decay = list(parameters), weight_decay
        self._first_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self._step_counts = [parameter.new_zeros(()) for parameter in parameters]

    def step(self, learning_rate: float) -> None:
        with torch.no_grad():
            adamw(
                self._parameters,
                [parameter.grad for parameter in self._parameters if parameter.grad is not None],
                self._first_moments,
                self._second_moments,
                [],
                self._step_counts,
                fused=True,
                amsgrad=False,
                maximize=False,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                lr=learning_rate,
                weight_decay=self._weight_decay,
            )


class Muon:
    """Momentum with an orthogonalized update (Jordan et al. 2024).

    `torch.optim.Muon` rejects convolution kernels, and uses bfloat16, which most CPUs emulate.
    """

    def __init__(self, matrices: Sequence[Tensor], weight_decay: float) -> None:
        self._matrices, self._weight_decay = matrices, weight_decay
        self._velocities = [torch.zeros_like(matrix) for matrix in matrices]

    def step(self, learning_rate: float) -> None:
        with torch.no_grad():
            for matrix, velocity in zip(self._matrices, self._velocities, strict=True):
                assert matrix.grad is not None
                velocity.mul_(_MUON_MOMENTUM).add_(matrix.grad)
                direction = (matrix.grad + _MUON_MOMENTUM * velocity).flatten(1)
                step_size = learning_rate * max(1, direction.shape[0] / direction.shape[1]) ** 0.5
                matrix.mul_(1 - learning_rate * self._weight_decay)
                matrix.sub_(_run_newton_schulz(direction).reshape(matrix.shape), alpha=step_size)


def _run_newton_schulz(matrix: Tensor) -> Tensor:
    """Return `matrix`, approximately orthogonalized.

    Each iteration multiplies by a polynomial of the small Gram matrix. The iterations therefore
    run on that, and the wide matrix is multiplied once.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return _run_newton_schulz(matrix.T).T
    normalized: Tensor = matrix / (torch.linalg.norm(matrix) + 1e-7)
    gram = normalized @ normalized.T
    product = factor = _evaluate_polynomial(gram)
    for _ in range(3):
        gram = factor @ gram @ factor
        factor = _evaluate_polynomial(gram)
        product = factor @ product
    return product @ normalized


def _evaluate_polynomial(gram: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    polynomial.diagonal().add_(a)
    return polynomial
