import torch

from fsl.training.muon import Muon, orthogonalised


def test_an_update_keeps_its_directions_and_evens_out_their_sizes():
    torch.manual_seed(0)
    for shape in ((8, 40), (40, 8)):
        left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
        sizes = left.T @ orthogonalised(left * torch.logspace(0, -2, 8) @ right) @ right.T
        torch.testing.assert_close(sizes, sizes.diag().diag(), rtol=0, atol=1e-3)
        assert 0.6 < sizes.diag().min() < sizes.diag().max() < 1.25


def test_steps_equal_torchs_muon_on_convolutions_and_its_sgd_on_the_rest():
    torch.manual_seed(0)
    kernel, bias = torch.randn(4, 3, 3, 3).to(memory_format=torch.channels_last), torch.randn(4)
    matrix, vector = kernel.flatten(1).clone(), bias.clone()
    groups = [
        {"params": [kernel], "orthogonal": True, "lr": 0.1, "weight_decay": 0.5},
        {"params": [bias], "orthogonal": False, "lr": 0.2},
    ]
    optimizers = [
        Muon(groups, 0.9, torch.float32),
        torch.optim.Muon([matrix], lr=0.1, weight_decay=0.5, momentum=0.9),
        torch.optim.SGD([vector], lr=0.2, momentum=0.9, nesterov=True),
    ]
    for _ in range(4):
        kernel.grad, bias.grad = torch.randn_like(kernel), torch.randn_like(bias)
        matrix.grad, vector.grad = kernel.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    # torch orthogonalises in bfloat16.
    torch.testing.assert_close(kernel.flatten(1), matrix, rtol=0, atol=0.005)
    torch.testing.assert_close(bias, vector)
