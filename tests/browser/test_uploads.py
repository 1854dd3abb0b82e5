"""Uploads in a real browser, which goes on sending an uploader's value until the page has been drawn to its end."""

from tests.support.harness import give_file, visit

SLOW_MODEL = """\
import time
import torch

class Slow(torch.nn.Module):
    def forward(self, x):
        time.sleep(600)
        return x

def build():
    return Slow()

def inputs(items=4):
    return torch.rand(items)
"""


def test_a_click_while_an_uploads_first_job_runs_keeps_the_page(browser, server, tmp_path):
    (path := tmp_path / "slow.py").write_text(SLOW_MODEL)
    page = visit(browser, f"{server.url}/models?model=matmul_relu")
    give_file(page, path)
    page.get_by_label("How items varies").wait_for()
    page.get_by_text("Model and mode").click()
    page.get_by_text("training", exact=True).click()
    error = page.get_by_test_id("stException")
    page.get_by_text("Optimizer", exact=True).or_(error).wait_for()
    assert not error.count()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_text("Cancelled.").wait_for()
