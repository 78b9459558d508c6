"""Trains a small network to fit a curve, with a checkpoint per epoch. Part of scripts/demo."""

import argparse

import torch


def make_model() -> torch.nn.Module:
    layers = [torch.nn.Linear(16, 768), torch.nn.GELU(), torch.nn.Linear(768, 768)]
    return torch.nn.Sequential(*layers, torch.nn.GELU(), torch.nn.Linear(768, 1))


def loss_on(model: torch.nn.Module, seed: int) -> torch.Tensor:
    inputs = torch.randn(128, 16, generator=torch.Generator().manual_seed(seed))
    return (model(inputs) - inputs.sin().sum(1, keepdim=True)).square().mean()


def train(folder: str) -> None:
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for epoch in range(1, 9):
        for step in range(20):
            optimizer.zero_grad()
            loss_on(model, 100 * epoch + step).backward()
            optimizer.step()
        state = {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, f"{folder}/epoch{epoch}.pt")
        print(f"epoch {epoch}: loss {loss_on(model, 0).item():.6f}", flush=True)


def evaluate(weights: str) -> None:
    model = make_model()
    model.load_state_dict(torch.load(weights, weights_only=True))
    print(f"loss {loss_on(model, 0).item():.6f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluate", action="store_true", help="PATH holds weights to evaluate")
    parser.add_argument("path", metavar="PATH", help="the folder to save in")
    arguments = parser.parse_args()
    (evaluate if arguments.evaluate else train)(arguments.path)
