"""A report as one HTML page that needs no other file, and runs no script."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib.pyplot as plt
from jinja2 import Environment, PackageLoader, StrictUndefined

from bayes_links.display import format_html
from bayes_links.errors import BayesLinksError
from bayes_links.files.writing import Destination, write_atomically
from bayes_links.report.sections import Section

FIGURE_DPI, CSS_PIXELS_PER_INCH = 160, 100
"""An image has more pixels than it is shown with, which keeps it sharp on dense screens."""


@dataclass(frozen=True)
class Image:
    data: str = ""
    width: int = 0
    error: str = ""


def render_figure(draw: Callable[[], object]) -> Image:
    open_figures = set(plt.get_fignums())
    try:
        with plt.ioff():
            draw()
        plt.gcf().savefig(buffer := io.BytesIO(), format="png", dpi=FIGURE_DPI)
        width = round(CSS_PIXELS_PER_INCH * plt.gcf().get_figwidth())
        return Image(base64.b64encode(buffer.getvalue()).decode(), width)
    except BayesLinksError as error:
        return Image(error=str(error))
    finally:
        for number in set(plt.get_fignums()) - open_figures:
            plt.close(number)


def write_page(title: str, sections: list[Section], path: Destination) -> None:
    environment = Environment(
        loader=PackageLoader("bayes_links", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("page.html").render(
        title=title, sections=sections, format_html=format_html, render_figure=render_figure
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
