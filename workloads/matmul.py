"""One large bf16 matrix product, which is bound by the tensor cores."""

import torch

left, right = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
with torch.cuda.nvtx.range("product"):
    print(f"finite={int((left @ right).isfinite().all())}")
