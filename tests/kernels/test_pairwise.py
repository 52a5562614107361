"""The compiled loop gives what PyTorch gives, and the kernels that use it give their formulas."""

import llvmlite.binding as llvm
import pytest
import torch

from kernwright.kernels import RBF, InContext, Laplace, Metric
from kernwright.kernels.gram import Gram, gram_panels
from kernwright.linalg.compiled import Loop
from kernwright.linalg.pairwise import compiles, loop_for, pairwise
from kernwright.runtime.threads import run_tasks


def drawn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def power(x):
    return x.exp2()


def logarithm(x):
    return x.log2()


def mixed(first, second, gain):
    return (first * gain + 2.0).clamp(-1.0, 3.0) * (second > 0.5) + second


def applied(formula, values):
    """The formula of each of the values."""
    return loop_for(formula, 1, 0)(values.new_ones(1, 1), values[:, None], [1], [])[0]


def test_powers_and_logarithms_keep_every_digit():
    exponents = torch.cat([torch.linspace(-990, 990, 20_001, dtype=torch.float64), drawn(1_000)])
    torch.testing.assert_close(applied(power, exponents), exponents.exp2(), rtol=2e-15, atol=0)
    numbers = torch.cat([exponents.exp2(), 1 + 1e-9 * drawn(100), torch.tensor([1, 2**0.5, 0.5**0.5, 2])])
    torch.testing.assert_close(applied(logarithm, numbers), numbers.log2(), rtol=2e-15, atol=0)


@pytest.mark.parametrize("formula", [power, logarithm, lambda x: x.clamp(0.0, 1.0)])
def test_what_is_not_a_number_stays_so(formula):
    found = applied(formula, torch.tensor([1, torch.nan, 1], dtype=torch.float64))
    assert found.isnan().tolist() == [False, True, False]


@pytest.mark.parametrize(("n", "m"), [(0, 5), (5, 0), (1, 1), (3, 31), (7, 32), (40, 97)])
@pytest.mark.parametrize("widths", [(4, 5), (0, 9)])
def test_any_shape_of_block_with_any_zeros_is_its_formula(n, m, widths):
    a, b = drawn(n, 9) * (drawn(n, 9, seed=1) > 0), drawn(9, m, seed=2).T
    products = (own @ other.T for own, other in zip(a.split(widths, 1), b.split(widths, 1), strict=True))
    torch.testing.assert_close(loop_for(mixed, 2, 1)(a, b, widths, [0.7]), mixed(*products, 0.7))


def test_a_processor_without_wide_registers_gets_the_same_block(monkeypatch):
    a, b = drawn(20, 9), drawn(50, 9, seed=1)
    expected = loop_for(mixed, 2, 1)(a, b, (4, 5), [0.7])
    monkeypatch.setattr(llvm, "get_host_cpu_features", llvm.FeatureMap)
    monkeypatch.setattr(llvm, "get_host_cpu_name", str)
    torch.testing.assert_close(Loop(mixed, 2, 1)(a, b, (4, 5), [0.7]), expected)


def test_rows_that_lack_the_spans_are_refused():
    with pytest.raises(ValueError, match="do not have the spans"):
        loop_for(mixed, 2, 1)(drawn(3, 9), drawn(3, 8), (4, 5), [0.7])


@pytest.mark.parametrize("step", ["check_jit_execution", "parse_assembly", "create_mcjit_compiler"])
def test_pytorch_takes_over_if_the_loop_cannot_be_compiled(monkeypatch, step):
    def refuse(*_):
        raise RuntimeError("refused")

    monkeypatch.setattr(llvm, step, refuse)
    a = drawn(200, 3)
    assert compiles(a, a)
    torch.testing.assert_close(pairwise(lambda x: x * 2.0, a, a, [3], []), 2 * a @ a.T)


def test_gradients_pass_through_a_large_block():
    a = drawn(200, 3).requires_grad_()
    pairwise(lambda x: x * 2.0, a, a, [3], []).sum().backward()
    torch.testing.assert_close(a.grad, 4 * a.detach().sum(0).expand(200, 3))


@pytest.mark.parametrize("kernel", [InContext(), Metric(), RBF(), Laplace()], ids=lambda kernel: kernel.name)
def test_a_large_block_is_its_rows_taken_one_by_one(kernel, mixed_rows):
    kernel.prepare(mixed_rows)
    odd = torch.tensor([[1e9, -1e9, torch.nan], [torch.nan, torch.nan, 0]], dtype=torch.float64)
    x = torch.cat([mixed_rows.x, mixed_rows.x * torch.tensor([2, 0.9, 1]), odd])
    z, coef = kernel.embed_all(x), drawn(len(x), 2)
    free = z + 0.01 * drawn(*z.shape)  # Centers that have moved.
    close = {"rtol": 1e-9, "atol": 1e-9}
    for rows, centers in ((free, z), (torch.cat([z[1:], free[:1]]), free), (z, free), (z, z)):
        with torch.no_grad():
            expected = torch.cat([kernel(row[None], centers) for row in rows])
        torch.testing.assert_close(kernel.block(rows, centers), expected, **close)
        torch.testing.assert_close(Gram.of(kernel, centers).times(coef)(rows), expected @ coef, **close)
    torch.testing.assert_close(Gram.of(kernel, z).product()(coef), expected @ coef, **close)
    for columns, panel in gram_panels(kernel, z, torch.float32):
        torch.testing.assert_close(panel, expected[columns.start :, columns].float())


def test_threads_that_share_a_block_give_what_one_gives(mixed_rows):
    kernel = InContext()
    kernel.prepare(mixed_rows)
    z = kernel.embed_all(mixed_rows.x.repeat(15, 1) + drawn(1_350, 3) * torch.tensor([1, 1, 0]))
    coef = drawn(len(z), 2)

    def every_use():
        return kernel.block(z, z), Gram.of(kernel, z).times(coef)(z), Gram.of(kernel, z).product()(coef)

    torch.testing.assert_close(*(run_tasks([every_use], threads=count) for count in (1, 3)))
