"""What this build is, and what can run on this machine."""

from dataclasses import dataclass

from unspool._native import core


@dataclass(frozen=True)
class CudnnInfo:
    built: str | None
    """Release of the headers, such as "9.10.2". None in a build without CUDA."""
    loaded: str | None
    """Release of the library, once it is open and its symbols are checked."""
    library: str | None
    error: str | None
    """Why it could not be loaded."""
    stand_in: str | None
    """Set if the library only imitates that release, for tests: what it really is."""


@dataclass(frozen=True)
class Info:
    version: str
    cuda: str | None
    """The CUDA toolkit of the build."""
    cudnn: CudnnInfo
    gpus: tuple[str, ...]
    engines: dict[str, str | None]
    """For each engine, None if it can run here, or else why not."""

    def __str__(self) -> str:
        cudnn = self.cudnn
        loaded = f"{cudnn.loaded} from {cudnn.library}" if cudnn.loaded else "none"
        if cudnn.stand_in:
            loaded = f"a stand-in, not the real {cudnn.loaded}: {cudnn.stand_in}"
        rows = {
            "unspool": self.version,
            "CUDA built": self.cuda or "none",
            "cuDNN built": cudnn.built or "none",
            "cuDNN loaded": loaded,
            "GPUs": ", ".join(self.gpus) or "none",
        }
        for name, reason in self.engines.items():
            rows[f"engine {name}"] = f"cannot run: {reason}" if reason else "ready"
        return "\n".join(f"{label:<14}{value}" for label, value in rows.items())


def info() -> Info:
    """Opens cuDNN if it is not yet open. A missing driver or library is reported, not raised."""
    cuda, cudnn, gpus, engines = core.info()
    return Info(core.version, cuda, CudnnInfo(*cudnn), tuple(gpus), engines)


def last_engine() -> str | None:
    """The engine, as "name" or "name:algorithm", that ran this thread's latest call."""
    return core.last_engine() or None
