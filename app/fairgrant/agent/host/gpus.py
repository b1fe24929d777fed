"""What the NVIDIA driver says of the devices that a node offers."""

import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from fairgrant.api.sync import GpuReading

_READ_SECONDS = 5


class GpuMonitor:
    """It reads on a thread, since the driver can take seconds to answer."""

    def __init__(self, devices: Sequence[str]) -> None:
        self._devices = devices
        self.readings: list[GpuReading] = [{"name": name} for name in devices]

    def start(self) -> None:
        """Take a first reading, if there is a driver."""
        if not self._devices:
            return
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self.readings = [read(name) for name in self._devices]
            threading.Thread(target=self._keep_reading, name="gpus", daemon=True).start()

    def _keep_reading(self) -> None:
        while True:
            time.sleep(_READ_SECONDS)
            self.readings = [read(name) for name in self._devices]


def read(name: str) -> GpuReading:
    """As much as the driver will say. A MIG slice, for one, does not tell how busy it is."""
    import pynvml

    reading: GpuReading = {"name": name}
    with suppress(pynvml.NVMLError):
        by_index, by_uuid = pynvml.nvmlDeviceGetHandleByIndex, pynvml.nvmlDeviceGetHandleByUUID
        device = by_index(int(name)) if name.isdigit() else by_uuid(name)
        reading["model"] = pynvml.nvmlDeviceGetName(device)
        with suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(device)
            reading["memory"], reading["memory_used"] = memory.total, memory.used
        reading["busy"] = pynvml.nvmlDeviceGetUtilizationRates(device).gpu / 100
    return reading


def labels(readings: Sequence[GpuReading]) -> dict[str, str]:
    """Only what holds for every device, since a task may be given any."""
    found = {}
    models = {_plain(each.get("model", "")) for each in readings}
    if len(models) == 1 and all(models):
        found["gpu.model"] = models.pop()
    if least := min((each.get("memory", 0) for each in readings), default=0):
        found["gpu.memory"] = f"{round(least / (1 << 30))}G"
    return found


def _plain(model: str) -> str:
    return "-".join(word for word in re.findall(r"[a-z0-9.]+", model.lower()) if word != "nvidia")
