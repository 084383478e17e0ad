"""Draws cost profiles."""

from pathlib import Path

from matplotlib.figure import Figure

from adaptive.artifacts.profile import Profile
from adaptive.budget.cost import CostProfile


def curves_of(profile: Profile) -> dict[str, list[tuple[int, float, bool]]]:
    """Each point's size, its time at the profile's typical context, and whether it was measured."""
    draft, verify = CostProfile(**profile.costs()).as_two_curves()
    is_as_given = not (profile.measured_tokens or profile.measured_requests)  # A foreign file holds only measurements.
    return {
        name: [(size, ms, is_as_given or size in measured) for size, ms in curve]
        for name, curve, measured in (
            ("tokens", verify, profile.measured_tokens),
            ("requests", draft, profile.measured_requests),
        )
    }


def plot_profiles(profiles: dict[str, Profile], path: Path) -> None:
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    panels = dict(zip(("tokens", "requests"), figure.subplots(1, 2), strict=True))
    for number, (name, profile) in enumerate(profiles.items()):
        colour = f"C{number % 10}"
        for axis, points in curves_of(profile).items():
            sizes, times, _ = zip(*points, strict=True)
            panels[axis].plot(sizes, times, ":", color=colour)
            solid = [ms if is_measured else float("nan") for _, ms, is_measured in points]
            panels[axis].plot(sizes, solid, ".-", color=colour, label=name)
        if profile.cudagraph_limit:
            panels["tokens"].axvline(
                profile.cudagraph_limit, color=colour, linestyle="--", label=f"{name}: graph limit"
            )
    for (axis, panel), title in zip(
        panels.items(), ("Verification", "Drafting, and what each request adds"), strict=True
    ):
        panel.set(xlabel=f"{axis} in a step", ylabel="ms", title=title)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.3)
    panels["tokens"].legend()
    figure.suptitle("Solid: measured. Dotted: extrapolated.", fontsize=10)
    figure.savefig(path, dpi=130)
