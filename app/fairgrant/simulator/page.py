"""A simulation as one page that needs no script and no other file."""

from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairgrant.api.features.replays import SimulationResult
from fairgrant.api.units import format_duration, format_resources


def render(result: SimulationResult, log_name: str, settings: Mapping[str, object]) -> str:
    templates = Environment(
        loader=PackageLoader("fairgrant.templates", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters.update(duration=format_duration, resources=format_resources, outline=_outline)
    return templates.get_template("simulation.html").render(result=result, log=log_name, settings=settings)


def _outline(values: Sequence[float], top: float) -> str:
    """An SVG path, in a box of 100 by 100, of the area under steps of equal width."""
    step = 100 / (len(values) or 1)
    return "M0,100" + "".join(f"V{100 - 100 * value / top:.2f}h{step:.4f}" for value in values) + "V100Z"
