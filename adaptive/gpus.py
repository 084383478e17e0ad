"""The GPUs that a config can name, by their makers' data sheets."""

from typing import NamedTuple


class Gpu(NamedTuple):
    device: str
    gibibytes: int
    capability: tuple[int, int]
    architecture: str = ""  # AMD's name for it.


GPUS = {
    "B300": Gpu("cuda", 268, (10, 3)),
    "B200": Gpu("cuda", 179, (10, 0)),
    "H200": Gpu("cuda", 140, (9, 0)),
    "H100": Gpu("cuda", 80, (9, 0)),
    "L40S": Gpu("cuda", 45, (8, 9)),
    "A100": Gpu("cuda", 80, (8, 0)),
    "MI355X": Gpu("rocm", 288, (9, 5), "gfx950"),
    "MI325X": Gpu("rocm", 256, (9, 4), "gfx942"),
    "MI300X": Gpu("rocm", 192, (9, 4), "gfx942"),
}
