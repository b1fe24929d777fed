"""PyTorch's DistributedDataParallel on gloo. Nothing in it knows of Fairgrant.

fairgrant run --gang --count 4 -- python torch_ddp.py
fairgrant run --gang --count 2 --cpu 2 -- torchrun --nproc-per-node 2 torch_ddp.py
"""

import json
import sys

import torch
from torch import distributed, nn

distributed.init_process_group("gloo")
rank, size = distributed.get_rank(), distributed.get_world_size()

# Each rank sees only one feature vary, so none could learn all four weights alone.
torch.manual_seed(rank)
features = torch.zeros(256, 4)
features[:, rank % 4] = torch.randn(256)
targets = features @ torch.tensor([[1.0], [2.0], [3.0], [4.0]])

model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for _ in range(60):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(features), targets).backward()
    optimizer.step()

# In one write, because torchrun's workers share a stream.
sys.stdout.write(json.dumps({"rank": rank, "size": size, "weights": model.module.weight[0].tolist()}) + "\n")
distributed.barrier()
distributed.destroy_process_group()
