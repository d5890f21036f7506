"""A small Llama with random weights, written the way a first draft is. It runs on the CPU if there is no GPU.

It prints the time of a step, or of a token. The flags are the fixes of docs/tutorial.md.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY, BATCH, LENGTH = 8192, 8, 128
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARM_UP_STEPS = 3

Step = Callable[[], torch.Tensor]


def as_graph(step: Step) -> Step:
    """Records the step's launches once. What it returns replays them in one call."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    return replay


def train(model: LlamaForCausalLM, steps: int, uses_graph: bool) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), capturable=uses_graph)
    tokens = torch.empty(BATCH, LENGTH, dtype=torch.long, device=DEVICE)

    def one_step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    step: Step = one_step
    times_s, losses = [], []
    for index in range(steps):
        if uses_graph and index == WARM_UP_STEPS:
            step = as_graph(one_step)
        start_s = time.perf_counter()
        tokens.copy_(torch.randint(VOCABULARY, (BATCH, LENGTH)))
        losses.append(step().item())
        times_s.append(time.perf_counter() - start_s)
    print(f"us_per_step={statistics.median(times_s) * 1e6:.0f} loss={losses[-1]:.4f}")


def generate(model: LlamaForCausalLM, steps: int) -> None:
    prompt = torch.randint(VOCABULARY, (BATCH, 16)).to(DEVICE)
    model.eval()
    # The first call loads the kernels.
    for count in [2, steps]:
        start_s = time.perf_counter()
        tokens = model.generate(prompt, do_sample=False, max_new_tokens=count).cpu()
    print(f"us_per_token={(time.perf_counter() - start_s) / steps * 1e6:.0f} checksum={tokens.sum()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["train", "generate"])
    parser.add_argument("steps", nargs="?", type=int, default=200)
    parser.add_argument("--graph", action="store_true", help="launch each training step as one CUDA graph")
    parser.add_argument("--tf32", action="store_true", help="multiply matrices on the tensor cores")
    arguments = parser.parse_args()
    if arguments.tf32:
        torch.set_float32_matmul_precision("high")
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=512,
        intermediate_size=1408,
        num_hidden_layers=4,
        num_attention_heads=8,
        # So that no sequence ends early.
        eos_token_id=None,
    )
    model = LlamaForCausalLM(config).to(DEVICE)
    if arguments.task == "train":
        train(model, arguments.steps, arguments.graph)
    else:
        generate(model, arguments.steps)


if __name__ == "__main__":
    main()
