"""The chart of the whole command's times: a panel for each kind of work."""

from matplotlib.figure import Figure

# Each tool's label and colour.
_BARS = {
    "roicrop": ("roicrop", "#0b6fb8"),
    "pool": ("SimpleITK pool", "#6b6b6b"),
    "script": ("Plain script", "#bdbdbd"),
    "MONAI": ("MONAI", "#bdbdbd"),
    "TorchIO": ("TorchIO", "#bdbdbd"),
}


def draw(times, cores, path):
    figure = Figure(figsize=(9, 5.4), layout="constrained")
    figure.suptitle(f"Seconds for the whole command on {cores} cores; each panel has its own scale")
    labels, colors = zip(*_BARS.values(), strict=True)
    for axes, (work, row) in zip(figure.subplots(3, 2).flat, times.items(), strict=True):
        bars = axes.barh(labels, [row[tool] for tool in _BARS], color=colors, height=0.7)
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set_title(work, loc="left", fontsize=10, fontweight="bold")
        axes.invert_yaxis()
        axes.margins(x=0.12)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
