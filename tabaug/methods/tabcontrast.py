"""TabContrast (Liu et al.): pull each row toward its cluster centres in random column subsets."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from tabaug import ops
from tabaug.distributed import from_first, gather, own_first, own_rows
from tabaug.methods.base import Method
from tabaug.methods.centers import FixedFeatures, cluster_means
from tabaug.nn import projection_head
from tabaug.nn.protocol import offers


class TabContrast(Method):
    """Rows [B, F] -> the loss between each row, its S centres, and the rows unlike it.

    S and C follow the table's width by default, and S is never more than F. A centre is the mean of
    its members' rows, or with `centers="embeddings"` of their embeddings. Several ranks cluster
    their joined batch, and all keep the first one's clusters. The paper takes its loss from SCARF,
    whose temperature is 1; the lower default suits few labels.
    """

    def __init__(
        self,
        backbone: nn.Module,
        *,
        n_subsets: int | None = None,
        n_clusters: int | None = None,
        centers: str = "rows",
        temperature: float = 0.3,
        backend: str = "auto",
        kmeans_backend: str | None = None,
    ) -> None:
        super().__init__(backbone)
        self.head = projection_head(backbone)
        has_features = offers(backbone, "features", "encode", "blocks")
        self.fixed = None if has_features else FixedFeatures(self.layout)
        self.n_subsets, self.n_clusters = n_subsets, n_clusters
        self.averages_rows = {"rows": True, "embeddings": False}[centers]
        self.temperature, self.backend = temperature, backend
        self.kmeans_backend = kmeans_backend or backend

    def sizes(self, n_columns: int) -> tuple[int, int]:
        """S and C."""
        usual = min(10, max(3, round(math.sqrt(n_columns) / 2.8)))
        return min(self.n_subsets or usual, n_columns), self.n_clusters or usual

    def cluster(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Features [B, P], labels [S, B] and centres [S, C, P]. A subset takes whole columns."""
        space: Any = self.backbone if self.fixed is None else self.fixed
        features, (n_subsets, n_clusters) = space.features(x), self.sizes(x.shape[1])
        subsets = ops.random_subsets(x.shape[1], n_subsets, device=x.device)
        if features.shape[1] > x.shape[1]:
            subsets = space.blocks[subsets].masked_fill(subsets[..., None] < 0, -1).flatten(1)
        found = ops.subset_kmeans(features, subsets, n_clusters, backend=self.kmeans_backend)
        return features, from_first(found[0]), from_first(found[1])

    def forward(self, x: Tensor) -> Tensor:
        joined = gather(x)
        features, labels, centers = self.cluster(joined)
        n_subsets, n_clusters, _ = centers.shape
        if self.fixed is None:
            rows, encode = own_rows(features), self.backbone.encode
        else:
            rows, encode = x, self.embed

        if self.averages_rows:
            if self.fixed is not None:
                centers = self.fixed.as_rows(centers, labels, joined)
            elif features.requires_grad:  # learned embeddings need a gradient through the centres
                centers = cluster_means(features, labels, n_clusters)
            embeddings = encode(torch.cat([rows, centers.flatten(0, -2)]))
        else:
            embeddings = encode(rows)
            centers = cluster_means(gather(embeddings), labels, n_clusters)
            embeddings = torch.cat([embeddings, centers])
        z, center_z = self.head(embeddings).split([x.shape[0], n_subsets * n_clusters])
        center_z = center_z.unflatten(0, (n_subsets, n_clusters))
        n_own = None if joined is x else x.shape[0]
        z, labels = own_first(gather(z), dim=0), own_first(labels, dim=1)
        return ops.tabcontrast_loss(
            z,
            center_z,
            labels,
            temperature=self.temperature,
            n_scored=n_own,
            backend=self.backend,
        )
