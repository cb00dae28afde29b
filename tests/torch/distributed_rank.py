"""Run twice by test_integration.py as: distributed_rank.py DEVICE FILE RANK"""

import copy
import os
import sys
from pathlib import Path

import torch
from twins import assert_same

import unspool.torch


def main(device, meeting, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", meeting.as_uri(), world_size=2, rank=rank)
    torch.manual_seed(0)
    whole = unspool.torch.LSTM(3, 5, 2, bidirectional=True, device=device, dtype=torch.float64)
    shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(whole))
    for _ in range(3):
        x = torch.randn(6, 4, 3, dtype=torch.float64).to(device)
        for model, own in ((whole, x), (shared, x[:, rank::2])):
            model.zero_grad()
            model(own)[0].square().mean().backward()
            for weight in model.parameters():
                weight.data -= weight.grad
        assert_same(list(shared.parameters()), list(whole.parameters()))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
