"""A transformer's dimensions and training schedule, and the named sizes."""

from dataclasses import dataclass

from data_assets.errors import UserError

SEGMENT = 8192  # Context restarts after this many tokens of a document.


@dataclass(frozen=True)
class Shape:
    dim: int
    layers: int
    heads: int
    ffn_dim: int
    window: int = 512  # A token sees itself and one less than this many before it.
    rope_theta: float = 10_000
    norm_eps: float = 1e-5

    def __post_init__(self) -> None:
        if min(self.dim, self.layers, self.heads, self.ffn_dim, self.window) < 1 or self.dim % (2 * self.heads):
            raise UserError(f"entropy: dim {self.dim} does not divide into {self.heads} heads of an even width")

    @property
    def head_dim(self) -> int:
        return self.dim // self.heads


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    seq_len: int
    learning_rate: float

    @property
    def step_tokens(self) -> int:
        return self.batch_size * self.seq_len


@dataclass(frozen=True)
class Size:
    shape: Shape
    schedule: Schedule
    sample_mb: float


def ffn_width(dim: int, multiplier: float = 1, multiple_of: int = 256) -> int:
    return -(-int(8 * dim // 3 * multiplier) // multiple_of) * multiple_of


SIZES = {
    "tiny": Size(Shape(128, 2, 4, ffn_width(128), window=128), Schedule(800, 8, 256, 2e-2), 32),
    "small": Size(Shape(384, 6, 6, ffn_width(384)), Schedule(16_000, 16, 1024, 2e-3), 256),
    "blt": Size(Shape(768, 14, 12, ffn_width(768)), Schedule(32_000, 16, 4096, 1e-3), 1024),
}
