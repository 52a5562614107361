import copy

import pytest
import torch
from torch import nn

import kernwright as kw
from kernwright.kernels.yat import yat_sum


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def by_formula(x, centers, bias, eps, coef):
    return ((x @ centers.T + bias).square() / ((x[:, None] - centers).square().sum(2) + eps)) @ coef


def arguments(n, m, d=3, t=2):
    parts = [torch.randn(shape, dtype=torch.float64) for shape in ((n, d), (m, d), (m,), (), (m, t))]
    parts[3] = parts[3].exp()
    parts[0][0] = parts[0][1] = parts[1][0]  # Repeated rows, right on a center.
    return [part.requires_grad_() for part in parts]


def gradients(net, x):
    return torch.autograd.grad(net(x).square().sum(), list(net.parameters()))


def test_gradcheck():
    assert torch.autograd.gradcheck(yat_sum, arguments(5, 4))
    layer = kw.nn.YatLayer(3, 4, 2, dtype=torch.float64)
    names, values = zip(*layer.named_parameters(), strict=True)
    assert torch.autograd.gradcheck(
        lambda x, *values: torch.func.functional_call(layer, dict(zip(names, values, strict=True)), x),
        (torch.randn(5, 3, dtype=torch.float64, requires_grad=True), *values),
    )


@pytest.mark.parametrize("t", [1, 3])
def test_values_and_gradients_match_the_formula(t):
    parts = arguments(600, 700, t=t)
    found, expected = yat_sum(*parts), by_formula(*parts)
    torch.testing.assert_close(found, expected)
    pull = torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(out, parts, pull) for out in (found, expected)))


def test_it_trains_behind_a_trunk():
    x = torch.randn(200, 2)
    labels = (x.prod(1) > 0).long()
    net = nn.Sequential(nn.Linear(2, 4), kw.nn.YatLayer(4, 8, 2))
    before, optimizer = net[0].weight.clone(), torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x), labels).backward()
        optimizer.step()
    assert (net(x).argmax(1) == labels).float().mean() > 0.95
    assert not torch.allclose(net[0].weight, before)


def test_autocast_keeps_single_precision_in_the_layer():
    net, x = nn.Sequential(nn.Linear(6, 5), kw.nn.YatLayer(5, 7, 2, eps=0.01)), torch.randn(20, 6)
    with torch.autocast("cpu", torch.bfloat16):
        hidden, out, found = net[0](x), net(x), gradients(net, x)
    assert hidden.dtype == torch.bfloat16
    torch.testing.assert_close(out, net[1](hidden.float()))
    for rough, exact in zip(found, gradients(net, x), strict=True):
        assert (rough - exact).norm() < 0.1 * exact.norm()


def test_it_compiles_into_one_graph():
    net, x = nn.Sequential(nn.Linear(6, 5), kw.nn.YatLayer(5, 7, 2)), torch.randn(20, 6)
    compiled = torch.compile(net, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x), net(x))
    torch.testing.assert_close(gradients(compiled, x), gradients(net, x))


@pytest.mark.parametrize("shape", [(), (0,), (4, 5)])
def test_leading_dimensions_are_kept(shape):
    layer, x = kw.nn.YatLayer(3, 4, 2), torch.randn(*shape, 3)
    expected = by_formula(x.reshape(-1, 3), layer.centers, layer.bias, layer.eps, layer.coef)
    torch.testing.assert_close(layer(x), expected.reshape(*shape, 2))


def test_its_state_carries_eps():
    first, second, x = kw.nn.YatLayer(3, 4, 2, eps=0.1), kw.nn.YatLayer(3, 4, 2), torch.randn(5, 3)
    second.load_state_dict(copy.deepcopy(first).state_dict())
    torch.testing.assert_close(second(x), first(x))


def test_bad_input_is_named():
    with pytest.raises(kw.InputError, match="n_centers must be"):
        kw.nn.YatLayer(3, 0, 2)
    with pytest.raises(kw.InputError, match="eps must be"):
        kw.nn.YatLayer(3, 4, 2, eps=0)
    with pytest.raises(kw.InputError, match=r"takes 3 features, not shape \(5, 6\)"):
        kw.nn.YatLayer(3, 4, 2)(torch.ones(5, 6))
