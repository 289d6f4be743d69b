"""The network is linear in its input field, so each detector's power is a quadratic form xᵀQx.

Propagating a basis once gives Q. After that an image costs a small matrix product, not a propagation.
"""

from typing import Any

import torch
from torch import Tensor

from labctl.optics.fused import forms as fused
from labctl.optics.torch_threads import chunk_scale, kernel_threads

CHUNK_ELEMENTS = 1_000_000


def quadratic_forms(basis_fields: Tensor) -> Tensor:
    """Returns each detector's real, symmetric matrix Q, as (classes, basis, basis).

    `basis_fields` is (basis, classes, pixels): the complex field of each basis image on each detector.
    """
    real = torch.view_as_real(basis_fields).flatten(-2)
    forms: Tensor = _Gram.apply(real)  # type: ignore[no-untyped-call]
    return forms


def detector_powers(forms: Tensor, coefficients: Tensor) -> Tensor:
    """Returns the (images, classes) power on each detector. It is differentiable in `forms` only.

    `forms` comes from `quadratic_forms`, and `coefficients` is (images, basis): the images in that basis.
    """
    is_fused = forms.device.type == "cpu" and forms.dtype == torch.float32
    method = _FusedPowers if is_fused else _Powers
    powers: Tensor = method.apply(forms, coefficients)  # type: ignore[no-untyped-call]
    return powers


class _Gram(torch.autograd.Function):
    """Its two factors are one tensor, so the gradient takes one product where autograd would take two."""

    @staticmethod
    def forward(ctx: Any, real: Tensor) -> Tensor:
        by_class = real.transpose(0, 1)
        ctx.save_for_backward(real)
        return by_class @ by_class.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        real: Tensor = ctx.saved_tensors[0]
        return ((gradient + gradient.mT) @ real.transpose(0, 1)).transpose(0, 1)


class _FusedPowers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, forms: Tensor, coefficients: Tensor) -> Tensor:
        ctx.save_for_backward(coefficients)
        vectors = coefficients.numpy(force=True)
        powers = fused.values_of(forms.numpy(force=True), vectors, kernel_threads())
        return torch.from_numpy(powers.clip(min=0))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        vectors = ctx.saved_tensors[0].numpy(force=True)
        total = fused.gradient_of(vectors, gradient.numpy(force=True), kernel_threads())
        return torch.from_numpy(total), None


class _Powers(torch.autograd.Function):
    """Works in chunks, so that the (images, classes, basis) product is never held whole."""

    @staticmethod
    def forward(ctx: Any, forms: Tensor, coefficients: Tensor) -> Tensor:
        ctx.save_for_backward(coefficients)
        classes, size, _ = forms.shape
        ctx.rows = max(256, chunk_scale(forms.device) * CHUNK_ELEMENTS // (classes * size))
        stacked = forms.flatten(0, 1).T
        powers = []
        for chunk in torch.split(coefficients, ctx.rows):
            products = (chunk @ stacked).view(-1, classes, size)
            powers.append(products.mul_(chunk[:, None]).sum(-1))
        return torch.cat(powers).clamp_min_(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (coefficients,) = ctx.saved_tensors
        classes = gradient.shape[1]
        size = coefficients.shape[1]
        total = gradient.new_zeros(classes * size, size)
        for chunk, weights in zip(
            torch.split(coefficients, ctx.rows), torch.split(gradient, ctx.rows), strict=True
        ):
            total.addmm_((weights[:, :, None] * chunk[:, None]).flatten(1).T, chunk)
        return total.view(classes, size, size), None
