import argparse
import io

from PIL import Image

from benchmarks import report
from benchmarks.report.page import DOCS, PAGES, render

argparse.ArgumentParser(prog="python -m benchmarks.report", description=report.__doc__).parse_args()
for page in PAGES:
    text, plots = render(page.read_text("utf-8"))
    page.write_text(text, "utf-8")
    for name, figure in plots.items():
        figure.savefig(image := io.BytesIO(), dpi=90)
        Image.open(image).quantize(64).save(DOCS / name, optimize=True)  # for a small file
    print("Wrote", ", ".join([page.name, *plots]), "in", page.parent)
