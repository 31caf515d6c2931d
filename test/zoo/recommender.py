"""A DLRM whose embedding tables are quantized row by row."""

import torch
from torch import nn

TABLES, ROWS, WIDTH, DENSE_FEATURES = 3, 1000, 16, 13


class _Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Buffer(torch.ops.quantized.embedding_bag_byte_prepack(torch.randn(ROWS, WIDTH)))


class UnpackedBag(_Bag):
    def forward(self, ids):
        rows = torch.ops.quantized.embedding_bag_byte_unpack(self.table.index_select(0, ids.flatten()))
        return rows.unflatten(0, ids.shape).sum(dim=1)


class OffsetsBag(_Bag):
    def forward(self, ids):
        starts = torch.arange(0, ids.numel(), ids.shape[1])
        return torch.ops.quantized.embedding_bag_byte_rowwise_offsets(self.table, ids.flatten(), starts)


class DLRM(nn.Module):
    def __init__(self, bag):
        super().__init__()
        self.bags = nn.ModuleList(bag() for _ in range(TABLES))
        self.bottom = nn.Sequential(nn.Linear(DENSE_FEATURES, 32), nn.ReLU(), nn.Linear(32, WIDTH), nn.ReLU())
        self.top = nn.Sequential(
            nn.Linear(WIDTH + (TABLES + 1) ** 2, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid()
        )

    def forward(self, dense, ids):
        continuous = self.bottom(dense)
        pooled = [bag(ids[table]) for table, bag in enumerate(self.bags)]
        features = torch.cat([continuous, *pooled], dim=1).unflatten(1, (TABLES + 1, WIDTH))
        interactions = features @ features.mT
        return self.top(torch.cat([continuous, interactions.flatten(1)], dim=1))


def dlrm(bag):
    return DLRM(bag).eval(), (torch.randn(8, DENSE_FEATURES), torch.randint(ROWS, (TABLES, 8, 4)))
