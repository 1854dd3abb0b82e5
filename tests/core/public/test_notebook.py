"""The example notebook and the cell magic, in a real kernel."""

import base64
import re
from xml.etree import ElementTree

import nbformat
from nbclient import NotebookClient

from tests.support.places import ROOT


def test_the_example_notebook_executes_and_the_magic_reports_errors(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "will-it-fit.ipynb", as_version=4)
    examples = [cell for cell in notebook.cells if cell.cell_type == "code"]
    further = [
        "%%dashlab predict\n!echo made up > note.txt; cat note.txt",
        "%%dashlab guess\n1",
        "%%dashlab predict --as broken -o kept.dashlab\nx = torch.ones(2**20, device='cuda')\n1 / 0",
        "print(broken.holders.lines[0].name, torch.cuda.is_available())",
    ]
    notebook.cells += map(nbformat.v4.new_code_cell, further)
    client = NotebookClient(notebook, timeout=200, allow_errors=True, resources={"metadata": {"path": tmp_path}})
    client.km = client.create_kernel_manager()
    client.km.transport, client.km.ip = "ipc", str(tmp_path / "kernel")
    client.execute(cleanup_kc=True)

    outputs = [output for cell in examples for output in cell.outputs]
    assert [output for output in outputs if output.output_type == "error"] == []
    large, small, change, recorded = (
        output.data["text/html"] for output in outputs if "dashlab" in output.get("data", {}).get("text/html", "")[:30]
    )
    assert "Does not fit" in large
    assert "In[1]:15  hidden = self.up(x)" in large
    drawing = base64.b64decode(re.search(r"base64,([^\"]+)", large)[1])
    assert "out of memory" in "".join(ElementTree.fromstring(drawing).itertext())
    assert "Fits: it needs" in small
    assert "Only the first runs out of memory" in change
    assert "pile up by 2 MiB a step, held by outputs in In[" in recorded

    shell, misused, raised, after = (cell.outputs[0] for cell in notebook.cells[-4:])
    assert (shell.text.strip(), (tmp_path / "note.txt").exists()) == ("made up", False)
    assert "%%dashlab predict [--target CARD]" in misused.text
    assert raised.ename == "ZeroDivisionError"
    assert after.text == f"In[{notebook.cells[-2].execution_count}]:2  x = torch.ones(2**20, device='cuda') False\n"
    assert (tmp_path / "kept.dashlab").exists()
