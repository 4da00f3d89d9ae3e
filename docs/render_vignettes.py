"""Run vignettes and write them, with their output and figures, to docs/vignettes."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import jupytext
from nbconvert import MarkdownExporter
from nbconvert.preprocessors import ExecutePreprocessor
from nbconvert.writers import FilesWriter

DOCS = Path(__file__).resolve().parent
PAGES = DOCS / "vignettes"
SCRIPTS = {path.stem: path for path in sorted(DOCS.parent.glob("vignettes/*.py"))}


def render_vignette(name):
    notebook = jupytext.read(SCRIPTS[name])
    with tempfile.TemporaryDirectory() as working_directory:
        ExecutePreprocessor().preprocess(notebook, {"metadata": {"path": working_directory}})
    for cell in notebook.cells:
        if cell.cell_type == "code":  # keep what the script shows: stdout and figures
            cell.outputs = [
                output
                for output in cell.outputs
                if output.get("name") == "stdout" or output.output_type == "display_data"
            ]
    resources = {"unique_key": name, "output_files_dir": "figures"}
    page, resources = MarkdownExporter().from_notebook_node(notebook, resources)
    for figure in PAGES.glob(f"figures/{name}_[0-9]*.png"):
        figure.unlink()
    FilesWriter(build_directory=str(PAGES)).write(page, resources, name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(SCRIPTS), help="default: all")
    names = parser.parse_args().names
    os.environ.pop("MPLBACKEND", None)  # the kernel then uses the inline backend
    if not names:
        shutil.rmtree(PAGES, ignore_errors=True)
    for name in names or SCRIPTS:
        render_vignette(name)
        print(name)
