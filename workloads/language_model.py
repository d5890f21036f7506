"""A small Llama with random weights, written the way a first draft is. It runs on the CPU if there is no GPU.

usage: language_model.py train|generate [STEPS]   prints the time of a step, or of a token
"""

import statistics
import sys
import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY, BATCH, LENGTH = 8192, 8, 128
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train(model: LlamaForCausalLM, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    times_s, losses = [], []
    for _ in range(steps):
        start_s = time.perf_counter()
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH)).to(DEVICE)
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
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
    run = {"train": train, "generate": generate}[sys.argv[1]]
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
    run(LlamaForCausalLM(config).to(DEVICE), int(sys.argv[2]) if len(sys.argv) > 2 else 50)


if __name__ == "__main__":
    main()
